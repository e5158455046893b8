"""The ``fit_mico`` stage."""

import numpy as np

from brainseg_bids.algorithms.cmeans import compute_distances, compute_fuzzy_memberships
from brainseg_bids.image.grids import Grid, Image
from brainseg_bids.image.morphology import gather_voxels
from brainseg_bids.pipeline.clusters import convert_clusters_to_tissues, normalize_intensity
from brainseg_bids.pipeline.masker import ClassificationOutputs, Masker, find_uncertain_voxels
from brainseg_bids.settings import Settings


def fit_mico(
    conformed: Image, mask: Image, settings: Settings, threads: int, lesion: Image | None = None
) -> ClassificationOutputs:
    """Fit the tissue intensities and the bias field jointly with MICO.

    Parameters
    ----------
    conformed
        The primary image on the working grid.
    mask
        Brain mask on the working grid.
    settings
        The method's options.
    threads
        Number of threads.
    lesion
        Voxels to exclude from the fit, on the grid of ``mask``.
    """
    masker, fuzzifier = Masker.from_mask(mask), settings.fuzzy.fuzzifier
    cluster_count, degree = settings.cluster.clusters, settings.bias.bias_degree
    scan = normalize_intensity(
        conformed, masker, masker.sample_indices(excluded=lesion), cluster_count, degree, fuzzifier
    )
    x = gather_voxels(scan.image[None], masker.indices)
    # The field scales all of a voxel's distances alike, so it cancels in the memberships
    u = compute_fuzzy_memberships(compute_distances(x, scan.fit.centroids), fuzzifier)
    labels = u.argmax(axis=0).astype(np.uint8)
    fractions, facts = convert_clusters_to_tissues(
        masker, x, x[0], scan.fit, labels, scan.intensity_scale, threads
    )
    field = masker.make_bias_field_image(scan.field, Grid.from_image(conformed))
    return ClassificationOutputs(fractions, masker.unmask(find_uncertain_voxels(u)), field, facts)
