"""The ``correct_bias`` stage."""

from typing import NamedTuple

from brainseg_bids.image.grids import Grid, Image
from brainseg_bids.pipeline.clusters import normalize_intensity
from brainseg_bids.pipeline.masker import Masker
from brainseg_bids.settings import Settings

_FUZZIFIER = 2.0
# A smooth field needs only a subset of the sample
_SAMPLE_STRIDE = 3


class CorrectBiasOutputs(NamedTuple):
    corrected: Image
    field: Image
    intensity_scale: float


def correct_bias(
    conformed: Image, mask: Image, settings: Settings, lesion: Image | None = None
) -> CorrectBiasOutputs:
    """Remove a bias field that is fitted without a prior, and scale WM to about 1.

    Parameters
    ----------
    conformed
        The primary image on the working grid.
    mask
        Brain mask on the working grid.
    settings
        The method's options.
    lesion
        Voxels to exclude from the fit, on the grid of ``mask``.
    """
    masker = Masker.from_mask(mask)
    sample = masker.sample_indices(excluded=lesion)[::_SAMPLE_STRIDE]
    scan = normalize_intensity(
        conformed, masker, sample, settings.cluster.clusters, settings.bias.bias_degree, _FUZZIFIER
    )
    field = masker.make_bias_field_image(scan.field, Grid.from_image(conformed))
    return CorrectBiasOutputs(masker.grid.make_image(scan.image), field, scan.intensity_scale)
