"""The ``cluster`` stage."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from brainseg_bids.algorithms import cmeans
from brainseg_bids.algorithms.cmeans import Assignment, Initialization, Partition
from brainseg_bids.algorithms.rough_cmeans import RobustRoughFuzzy, RoughFuzzy
from brainseg_bids.image.grids import Image
from brainseg_bids.parallel import map_in_threads, split_into_chunks
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.clusters import convert_clusters_to_tissues
from brainseg_bids.pipeline.masker import Masker, find_uncertain_voxels
from brainseg_bids.settings import Settings


class ClusterOutputs(NamedTuple):
    fractions: Image
    unsure: Image
    facts: Metadata


def cluster(
    features: Image,
    corrected: Image,
    mask: Image,
    settings: Settings,
    threads: int,
    intensity_scale: float,
    lesion: Image | None = None,
) -> ClusterOutputs:
    """Cluster the feature vectors into tissues with a c-means variant.

    Parameters
    ----------
    features
        One channel per feature, on the grid of ``mask``.
    corrected
        The bias-corrected image on the grid of ``mask``.
    mask
        Brain mask on the working grid.
    settings
        The method's options.
    threads
        Number of threads.
    intensity_scale
        Factor from the units of ``corrected`` to those of the input.
    lesion
        Voxels to exclude from the fit, on the grid of ``mask``.
    """
    masker = Masker.from_mask(mask)
    x, intensities, sample = (
        masker.apply_mask(features),
        masker.apply_mask(corrected)[0],
        masker.sample_indices(excluded=lesion),
    )
    sampled_features = x.take(sample, axis=1)
    initialization = _initialize_clusters(sampled_features, intensities[sample], settings)
    hard = cmeans.fit_hard_cmeans(sampled_features, initialization)
    initialization = initialization._replace(centroids=hard.centroids)
    if settings.robust.clustering in ("lmklfcm", "flicm"):
        is_usable = (
            np.ones(len(intensities), bool) if lesion is None else masker.apply_mask(lesion)[0] == 0
        )
        fit, u = _fit_with_neighbors(
            x, is_usable, initialization, hard.objective[-1], masker, settings, threads
        )
        labels, unsure = u.argmax(axis=0), find_uncertain_voxels(u)
    else:
        fit, assign = _fit_sample(sampled_features, initialization, settings)
        parts = map_in_threads(
            lambda chunk: assign(cmeans.compute_distances(x[:, chunk], fit.centroids)),
            split_into_chunks(len(intensities)),
            threads,
        )
        labels, unsure = map(np.concatenate, zip(*parts, strict=True))
    fractions, metadata = convert_clusters_to_tissues(
        masker, x, intensities, fit, labels.astype(np.uint8), intensity_scale, threads
    )
    return ClusterOutputs(fractions, masker.unmask(unsure), metadata)


def _initialize_clusters(
    x: np.ndarray, intensities: np.ndarray, settings: Settings
) -> Initialization:
    """Bound the CSF centroid, which drifts into GM if the mask holds little CSF."""
    centroids = cmeans.initialize_centroids(x, intensities, settings.cluster.clusters)
    if not (ceiling := settings.cluster.csf_ceiling):
        return Initialization(centroids)
    return Initialization(
        centroids, x[:, intensities <= max(ceiling, np.percentile(intensities, 1))].mean(axis=1)
    )


def _fit_sample(
    x: np.ndarray, initialization: Initialization, settings: Settings
) -> tuple[Partition, Callable[[np.ndarray], Assignment]]:
    """Return the partition of a sample, and a function that assigns voxels by distance."""
    robust, fuzzifier, omega = settings.robust, settings.fuzzy.fuzzifier, settings.rough.omega

    def assign_nearest(d: np.ndarray) -> Assignment:
        return Assignment(
            d.argmin(axis=0), find_uncertain_voxels(cmeans.compute_fuzzy_memberships(d, fuzzifier))
        )

    if robust.clustering == "hcm":
        return cmeans.fit_hard_cmeans(x, initialization), assign_nearest
    if robust.clustering == "fcm":
        return cmeans.fit_fuzzy_cmeans(x, initialization, fuzzifier), assign_nearest
    model = (
        RoughFuzzy(fuzzifier, omega)
        if robust.clustering == "rfcm"
        else RobustRoughFuzzy(fuzzifier, robust.fuzzifier2, omega, robust.eta == "updated")
    )
    return model.fit(x, initialization), model.assign


def _fit_with_neighbors(
    x: np.ndarray,
    is_usable: np.ndarray,
    initialization: Initialization,
    variance: float,
    masker: Masker,
    settings: Settings,
    thread_count: int,
) -> tuple[Partition, np.ndarray]:
    # Imported here, so that the other variants do not load numba
    from brainseg_bids.algorithms.local_cmeans import Neighborhood, fit_flicm, fit_lmklfcm

    neighborhood = Neighborhood(masker.mask, thread_count)
    if settings.robust.clustering == "flicm":
        return fit_flicm(x, is_usable, initialization, neighborhood, settings.fuzzy.fuzzifier)
    beta = settings.local.kl_weight * max(variance, 1e-6)
    return fit_lmklfcm(x, is_usable, initialization, neighborhood, beta)
