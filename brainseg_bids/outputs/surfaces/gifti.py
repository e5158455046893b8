"""GIFTI files with the metadata that Connectome Workbench reads."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

import nibabel as nb
import numpy as np
from isal import isal_zlib
from nibabel import gifti
from PIL import ImageColor

_ANATOMICAL_SURFACES = {"white": "GrayWhite", "midthickness": "MidThickness", "pial": "Pial"}


def name_structure(side: str) -> dict[str, str]:
    """Return the metadata that names the "left" or the "right" hemisphere."""
    return {"AnatomicalStructurePrimary": f"Cortex{side.title()}"}


def encode_surface(side: str, name: str, vertices: np.ndarray, faces: np.ndarray) -> bytes:
    """Encode the surface ``name``: "white", "midthickness", "pial", "inflated" or "sphere"."""
    if name in _ANATOMICAL_SURFACES:
        metadata = {
            "AnatomicalStructureSecondary": _ANATOMICAL_SURFACES[name],
            "GeometricType": "Anatomical",
        }
    else:
        metadata = {"GeometricType": {"inflated": "Inflated", "sphere": "Spherical"}[name]}
    space = nb.nifti1.xform_codes["scanner" if name in _ANATOMICAL_SURFACES else "unknown"]
    points = gifti.GiftiDataArray(
        vertices,
        "pointset",
        "float32",
        "B64BIN",
        coordsys=gifti.GiftiCoordSystem(space, space),
        meta=name_structure(side) | metadata,
    )
    triangles = _make_array(faces, "triangle", "int32", {"TopologicalType": "Closed"})
    return _encode_arrays(side, [points, triangles])


def encode_shape(side: str, name: str, values: np.ndarray) -> bytes:
    """Encode one value for each vertex, as the map ``name``."""
    return _encode_arrays(side, [_make_array(values, "shape", "float32", {"Name": name})])


def encode_labels(
    side: str, name: str, labels: np.ndarray, table: Mapping[int, tuple[str, str]]
) -> bytes:
    """Encode ``labels`` (vertex,). ``table`` has the name and the color of each but 0."""
    label_table = gifti.GiftiLabelTable()
    for key, (text, color) in {0: ("unknown", "#00000000"), **table}.items():
        rgba = np.divide(ImageColor.getcolor(color, "RGBA"), 255).tolist()
        label_table.labels.append(label := gifti.GiftiLabel(key, *rgba))
        label.label = text  # type: ignore[attr-defined]
    return _encode_arrays(
        side, [_make_array(labels, "label", "int32", {"Name": name})], label_table
    )


def read_arrays(path: Path) -> list[np.ndarray]:
    """Read the data arrays of a file."""
    return [array.data for array in gifti.GiftiImage.from_filename(path).darrays]


def _make_array(
    values: np.ndarray, intent: str, datatype: str, metadata: dict[str, str]
) -> gifti.GiftiDataArray:
    array = gifti.GiftiDataArray(values, intent, datatype, "B64BIN", meta=metadata)
    # The standard gives a coordinate system to points only
    array.coordsys = None
    return array


def _encode_arrays(
    side: str, arrays: list[gifti.GiftiDataArray], labels: gifti.GiftiLabelTable | None = None
) -> bytes:
    metadata = gifti.GiftiMetaData(name_structure(side))
    # nibabel's own compression would take five seconds a scan, so it writes only the structure
    contents = [
        array.data.astype(nb.nifti1.data_type_codes.dtype[array.datatype]).tobytes()
        for array in arrays
    ]
    for array in arrays:
        array.data = array.data[:1]
    image = gifti.GiftiImage(meta=metadata, labeltable=labels, darrays=arrays)
    document = image.to_bytes().replace(b'Encoding="Base64Binary"', b'Encoding="GZipBase64Binary"')
    head, *parts = document.split(b"<Data>")
    for part, content in zip(parts, contents, strict=True):
        tail = part.split(b"</Data>")[1]
        head += b"<Data>%b</Data>%b" % (b64encode(isal_zlib.compress(content)), tail)
    return head
