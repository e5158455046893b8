"""Read an image file as one 3D volume, or raise an error that names the defect."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, cast

import nibabel as nb
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from brainseg_bids.errors import InputError, MissingInputError
from brainseg_bids.image.grids import Grid, Image, get_affine_mm, get_data
from brainseg_bids.image.headers import HeaderReport, sanitize_header
from brainseg_bids.image.repair import undo_signed_overflow
from brainseg_bids.limits import format_exceeding

Source = str | os.PathLike[str] | SpatialImage

MAX_VOXELS = 700_000_000
MAX_EXTENT_MM = 700
_MAX_SEARCHED_FILE_COUNT = 20
_READ_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    isal_zlib.error,
    ImageFileError,
    HeaderDataError,
)


def get_filename(source: Source) -> str:
    """Return the path of ``source``, or "image" for an image that has no file."""
    if isinstance(source, SpatialImage):
        return source.get_filename() or "image"
    return os.fspath(source)


def open_image(source: Source) -> SpatialImage:
    """Read the header alone, and check that it is one volume's. `read_volume` reads voxels."""
    image = source if isinstance(source, SpatialImage) else _load_file(Path(source))
    try:
        _check_volume(image)
    except InputError as error:
        raise error.with_path(get_filename(source)) from error
    return image


def _load_file(path: Path) -> SpatialImage:
    if not path.exists():
        raise MissingInputError.from_path(path)
    if _is_dicom(path):
        raise InputError("DICOM is not read; convert the series to NIfTI with dcm2niix", path)
    if path.is_dir():
        raise InputError("a directory; expected one NIfTI or MGZ file", path)
    try:
        image = _load_gzip_header(path) if _is_gzip_nifti(path) else nb.load(path, mmap=False)
    except _READ_ERRORS as error:
        raise InputError(
            "not a readable NIfTI or MGZ image; is it truncated or damaged?", path
        ) from error
    if not isinstance(image, SpatialImage):
        raise InputError("not a volume image", path)
    return image


def _is_dicom(path: Path) -> bool:
    """Return whether ``path``, or one of the first files below it, has DICOM's prefix."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        return any(map(_is_dicom, islice(files, _MAX_SEARCHED_FILE_COUNT)))
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def _is_gzip_nifti(source: Source) -> bool:
    return get_filename(source).lower().endswith(".nii.gz")


def _load_gzip_header(path: Path) -> Image:
    """As ``nb.load``, which inflates megabytes of voxels if indexed_gzip is installed."""
    with gzip.open(path) as stream:
        block = stream.read(nb.Nifti2Header.sizeof_hdr)
        for image_class in nb.Nifti1Image, nb.Nifti2Image:
            if image_class.header_class.may_contain_header(block):
                stream.seek(0)
                return image_class.from_stream(stream)
    raise ImageFileError(f"{path} has no NIfTI header")


def read_volume(source: Source) -> tuple[Image, HeaderReport]:
    """Read a 3D volume.

    Parameters
    ----------
    source
        A path, or a nibabel image.

    Returns
    -------
    volume
        float32, with equal qform and sform.
    report
        What was assumed about the file, and where its header contradicts itself.

    Raises
    ------
    InputError
        If the file is missing, damaged, not one 3D volume, or over a size limit.
    """
    image = open_image(source)
    shape = image.shape[:3]
    try:
        header, report = sanitize_header(image)
        try:
            voxels = _read_voxels(image, source).reshape(shape)
        except _READ_ERRORS as error:
            raise InputError(
                "the file is truncated or damaged; copy or convert it again"
            ) from error
        voxels, overflow_notes = undo_signed_overflow(voxels, getattr(image.dataobj, "slope", 1.0))
        report.notes.extend(overflow_notes)
        volume = nb.Nifti1Image(voxels, None, header)
        volume = nb.Nifti1Image(voxels, volume.header.get_best_affine(), volume.header)
        extent = nb.affines.voxel_sizes(get_affine_mm(volume)) * shape
        if extent.max() > MAX_EXTENT_MM:
            raise InputError(
                "the header gives a field of view of "
                f"{format_exceeding(extent.max(), MAX_EXTENT_MM, '.0f')} mm, over the limit of "
                f"{MAX_EXTENT_MM} mm; check its voxel size and units"
            )
    except InputError as error:
        raise error.with_path(get_filename(source)) from error
    return volume, report


def _read_voxels(image: SpatialImage, source: Source) -> np.ndarray:
    if source is image or not _is_gzip_nifti(source):
        return np.asarray(image.dataobj, np.float32)
    try:
        return _read_gzip_voxels(cast(Image, image), igzip.open(get_filename(source)))
    except EOFError, gzip.BadGzipFile:
        # ISA-L reads ahead, so it fails on bytes after the gzip stream as it does on damage
        return _read_gzip_voxels(cast(Image, image), gzip.open(get_filename(source)))


def _read_gzip_voxels(image: Image, stream: Any) -> np.ndarray:
    with stream:
        voxels = np.asarray(image.from_stream(stream).dataobj, np.float32)
        try:
            # nibabel stops before the checksum, and so would accept damaged data
            stream.read(1)
        except gzip.BadGzipFile as error:
            # This message comes only after a valid checksum, from trailing bytes
            if not str(error).startswith("Not a gzipped file"):
                raise
    return voxels


@contextmanager
def open_stored_image(path: Path) -> Iterator[Image]:
    """Open a ``.nii.gz`` that this package wrote, unchecked. Its voxels are read on access."""
    if not path.exists():
        raise MissingInputError.from_path(path)
    # ISA-L inflates several times faster than the zlib that nibabel would use
    with igzip.open(path) as stream:
        yield Image.from_stream(stream)


def _check_volume(image: SpatialImage) -> None:
    shape = tuple(int(n) for n in image.shape)
    if prod(shape[3:]) != 1:
        raise InputError(f"a 4D image of {prod(shape[3:])} volumes; one 3D volume is needed")
    if len(shape) < 3 or min(shape) < 1 or min(shape[:3]) == 1:
        raise InputError(f"a single slice (shape {shape}); a whole-brain volume is needed")
    if prod(shape) > MAX_VOXELS:
        raise InputError(f"{prod(shape):,} voxels, over the limit of {MAX_VOXELS:,}")
    if image.get_data_dtype().kind not in "uif":
        raise InputError("its voxels are complex numbers or colors; a magnitude image is needed")


def check_native_grid(grid: Grid, native_grid: Grid, source: Source, noun: str) -> None:
    """Raise InputError unless ``grid``, that of ``source``, is the scan's in any axis order."""
    if not grid.matches(native_grid):
        raise InputError(
            f"the {noun}'s grid ({grid}) is not the scan's ({native_grid}); resample it to the "
            "scan",
            get_filename(source),
        )


def read_mask(source: Source, native_grid: Grid) -> tuple[np.ndarray, Grid]:
    """Read a mask as booleans with its grid, which must be ``native_grid`` in any axis order."""
    image, _ = read_volume(source)
    check_native_grid(grid := Grid.from_image(image), native_grid, source, "mask")
    voxels = np.nan_to_num(get_data(image))
    # Threshold probabilities and interpolated masks at one half. Every nonzero label is included
    return voxels >= min(0.5, max(voxels.max() / 2, 1e-6)), grid
