"""Writing a result's ``figures/``: the only step of reporting that reads the maps."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from brainseg_bids.algorithms.skew_normal import SkewNormal
from brainseg_bids.derivatives.quality import QualityFiles
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import Sidecar, compute_result_hash
from brainseg_bids.derivatives.status import FIGURE_FORMAT
from brainseg_bids.figures import scan as figures
from brainseg_bids.figures.slices import encode_image
from brainseg_bids.image.grids import Image
from brainseg_bids.image.reading import open_stored_image
from brainseg_bids.labels import Tissue
from brainseg_bids.limits import get_verdict
from brainseg_bids.qc.arrays import ARRAY_MAPS, ScanArrays
from brainseg_bids.qc.metrics import check_quality_metrics, compute_quality_metrics

_BIN_COUNT = 96
_THUMBNAIL_REDUCTION = 6


def write_figures(
    files: ScanFiles,
    sidecar: Sidecar,
    thread_count: int,
    maps: Mapping[str, Image] | None = None,
) -> None:
    """Draw a result's figures, and write them and its quality sidecar to ``figures/``.

    Parameters
    ----------
    files
        The result on disk.
    sidecar
        The content of its ``<src>_dseg.json``.
    thread_count
        The number of threads that read maps and render slices.
    maps
        The result's images by name. By default they are read from ``files``.
    """
    with ExitStack() as stack:
        # Streams, so that only the cropped maps are held in memory
        maps = maps or {
            name: stack.enter_context(open_stored_image(files.get_path(name)))
            for name in ARRAY_MAPS
            if name in sidecar["Maps"]
        }
        arrays = ScanArrays.from_maps(maps, sidecar, thread_count)
    metrics, warnings = sidecar.get("Quality"), sidecar["Warnings"]
    if metrics is None:
        # Earlier releases stored the metrics with the figures alone
        metrics = compute_quality_metrics(arrays, sidecar)
        warnings = warnings + check_quality_metrics(metrics, sidecar)
    quality = {
        "Verdict": get_verdict(warnings),
        "Reasons": warnings,
        "Measures": metrics,
        "Result": compute_result_hash(sidecar),
        "FigureFormat": FIGURE_FORMAT,
    }
    content = figures.render_stacks(arrays, thread_count) | {
        "Panels": figures.render_panels(arrays),
        "Anatomy": figures.render_anatomy(arrays),
        "Histogram": compute_histogram(arrays, sidecar.get("Fit", {}).get("Classes", {})),
    }
    overview = figures.render_overview(arrays)
    QualityFiles(files).write(
        quality,
        content,
        overview=encode_image(overview, "jpeg", quality=80, subsampling=0),
        thumbnail=encode_image(overview.reduce(_THUMBNAIL_REDUCTION), "jpeg"),
    )


def compute_histogram(arrays: ScanArrays, classes: dict[str, Any]) -> dict[str, Any]:
    """Compute the histogram of each tissue's intensities.

    Parameters
    ----------
    arrays
        The scan and its maps.
    classes
        The skew-normal parameters of each class, from the sidecar's ``Fit``. May be empty.

    Returns
    -------
    dict
        "Intensity" has the bin centers. "Counted" and "Fitted" have, by tissue, the percentage of
        the mask in each bin: from the maps, and as ``classes`` predict it.
    """
    values, maximum = arrays.sample_voxels(arrays.scan), arrays.display_maximum
    start, width = 0.0, maximum / _BIN_COUNT
    # Integer intensities alias with bins whose width is not an integer
    if np.array_equal(values, np.rint(values)) and maximum > _BIN_COUNT / 4:
        start, width = -0.5, np.ceil(width)
    edges = np.arange(start, maximum + width, width)
    centers = (edges[1:] + edges[:-1]) / 2
    counted = {
        tissue.name: np.histogram(values, edges, weights=arrays.fractions[tissue])[0] / len(values)
        for tissue in Tissue
    }
    fitted: dict[str, np.ndarray] = {}
    for parameters in classes.values():
        # The primary image's marginal is the skew-normal of the first channel's parameters
        location, skew, noise = (np.array(parameters[key]) for key in ("Location", "Skew", "Noise"))
        marginal = SkewNormal(location[:1], skew[:1], noise[:1, :1])
        density = np.exp(-marginal.compute_negative_log_density(centers[None] - location[0]))
        tissue_name = parameters["Tissue"]
        fitted[tissue_name] = fitted.get(tissue_name, 0) + parameters["Weight"] * width * density
    return {
        "Intensity": centers.tolist(),
        "Counted": _convert_to_percent(counted),
        "Fitted": _convert_to_percent(fitted),
    }


def _convert_to_percent(curves: dict[str, np.ndarray]) -> dict[str, list[float]]:
    return {name: (100 * curve.astype(float)).round(3).tolist() for name, curve in curves.items()}
