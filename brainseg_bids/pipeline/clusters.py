"""Shared by the c-means stages: intensity normalization, and naming clusters as tissues."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainseg_bids.algorithms import cmeans
from brainseg_bids.algorithms.bias import LegendreBasis
from brainseg_bids.algorithms.mico import solve_mico
from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.labels import Tissue
from brainseg_bids.parallel import map_in_threads, split_into_chunks
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.masker import Masker

# On a T1w, counted from the brightest cluster. A fourth is the background
_CLUSTER_INDICES = {Tissue.GM: -2, Tissue.WM: -1, Tissue.CSF: -3}
_DEPTH_GRID_MM = 3.0
# A few vessels would otherwise form their own cluster
_CEILING_PERCENTILE = 99.8


@dataclass(frozen=True)
class NormalizedScan:
    """The input on the mask's grid is ``image`` × ``field`` × ``intensity_scale``."""

    image: np.ndarray
    field: np.ndarray
    intensity_scale: float
    fit: cmeans.Partition


def normalize_intensity(
    conformed: Image,
    masker: Masker,
    sample: np.ndarray,
    cluster_count: int,
    degree: int,
    fuzzifier: float,
) -> NormalizedScan:
    """Fit MICO to the voxels in ``sample``, remove its bias field, and scale WM to about 1."""
    image = resample_volume(get_data(conformed), Grid.from_image(conformed), masker.grid)
    indices = masker.indices[sample]
    x = image[np.unravel_index(indices, image.shape)].astype(float)
    low, intensity_scale, ceiling = np.percentile(x, [5, 85, _CEILING_PERCENTILE]).tolist()
    if intensity_scale - low <= 0.02 * intensity_scale:
        raise InputError(
            f"the image is nearly uniform within the mask: its 5th and 85th percentiles, {low:.4g} "
            f"and {intensity_scale:.4g}, differ by 2% or less"
        )
    x = np.minimum(x, ceiling) / intensity_scale
    legendre_basis = LegendreBasis(masker.grid.shape, degree)
    initial_centroids = cmeans.initialize_centroids(x[None], x, cluster_count)
    fit, coefficients = solve_mico(
        x, initial_centroids, legendre_basis.evaluate_at(indices), fuzzifier
    )
    field = legendre_basis.compute_field(coefficients)
    image = np.minimum(image, ceiling * 1.1) / (field * intensity_scale)
    return NormalizedScan(np.ascontiguousarray(image), field, intensity_scale, fit)


def convert_clusters_to_tissues(
    masker: Masker,
    x: np.ndarray,
    intensities: np.ndarray,
    fit: cmeans.Partition,
    labels: np.ndarray,
    intensity_scale: float,
    thread_count: int,
) -> tuple[Image, Metadata]:
    """Return the tissue fractions as an image, and the fit's metadata.

    ``x`` has shape (feature, voxel), and ``intensities`` and ``labels`` (voxel,).
    ``x`` × ``intensity_scale`` is in the input's units.
    """
    cluster_count = len(fit.centroids)
    counts = np.bincount(labels, minlength=cluster_count)
    mean_intensities = np.bincount(labels, intensities, cluster_count) / np.maximum(counts, 1)
    if counts.min() < 1e-3 * len(labels) or (np.diff(mean_intensities) <= 0).any():
        raise InputError(
            f"degenerate clustering: cluster sizes {counts.tolist()}, mean intensities "
            f"{mean_intensities.round(2).tolist()}; expected at least 0.1% of the voxels in each "
            "cluster, and increasing means"
        )
    if cluster_count == len(Tissue):
        _check_contrast(masker, labels)
    rows = [_CLUSTER_INDICES[tissue] for tissue in Tissue]

    def compute_fractions(chunk: slice) -> np.ndarray:
        return cmeans.compute_volume_fractions(x[:, chunk], fit.centroids, labels[chunk])[rows]

    fractions = np.hstack(
        map_in_threads(compute_fractions, split_into_chunks(len(labels)), thread_count)
    )
    centroids = {
        t.name: (intensity_scale * fit.centroids[_CLUSTER_INDICES[t]]).tolist() for t in Tissue
    }
    return masker.unmask(fractions), {"Fit": {"Objective": fit.objective, "Centroids": centroids}}


def _check_contrast(masker: Masker, labels: np.ndarray) -> None:
    """Check that the contrast is T1-weighted, because clusters are named by their intensity."""
    coarse = masker.grid.rescale(_DEPTH_GRID_MM)
    coarse_labels = resample_volume(
        get_data(masker.unmask(labels + np.uint8(1))), masker.grid, coarse, order=0
    )
    depth = ndimage.distance_transform_edt(np.pad(coarse_labels, 1))[1:-1, 1:-1, 1:-1]
    _, gm_depth, wm_depth = ndimage.mean(depth, coarse_labels, [1, 2, 3])
    if not wm_depth > gm_depth:
        raise InputError(
            "the brightest tissue is not the deepest, as white matter is on a T1w; the scan has "
            "another contrast, or a bias field that this method does not remove"
        )
