"""The ``trust_prior`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Image
from brainseg_bids.labels import REGIONS_TO_TISSUES
from brainseg_bids.pipeline.masker import Masker, find_uncertain_voxels


class TrustPriorOutputs(NamedTuple):
    fractions: Image
    unsure: Image


def trust_prior(prior: Image, mask: Image) -> TrustPriorOutputs:
    """Sum the tissue network's probabilities into volume fractions.

    Parameters
    ----------
    prior
        Class probabilities from 0 to 255: background, then each ``Region``.
    mask
        Brain mask on the working grid.
    """
    masker = Masker.from_mask(mask)
    fractions = REGIONS_TO_TISSUES @ masker.get_region_probabilities(prior).astype(np.float32)
    fractions /= fractions.sum(axis=0)
    return TrustPriorOutputs(
        masker.unmask(fractions), masker.unmask(find_uncertain_voxels(fractions))
    )
