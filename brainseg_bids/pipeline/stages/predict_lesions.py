"""The ``predict_lesions`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.algorithms.bias import LegendreBasis, fit_mixture_field
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.labels import CLASS_COUNT, FLAIR_LESIONS_NOTE, Region
from brainseg_bids.limits import format_exceeding
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.masker import Masker
from brainseg_bids.pipeline.prior import (
    WM_REGIONS,
    Subclass,
    find_lesion_hosts,
    has_subclasses,
    remove_cavities,
)
from brainseg_bids.pipeline.stages.predict_prior import load_tissue_network, run_tissue_network
from brainseg_bids.settings import Settings

_FIELD_DEGREE = 3
# In a FLAIR, the ventricles are darker than this fraction of white matter
_MAX_VENTRICLE_INTENSITY = 0.85
# Of the cerebral white matter. The lesion volume of a smaller slab would be too low
_MIN_COVERAGE = 0.95


class PredictLesionsOutputs(NamedTuple):
    prior: Image
    lesion_contrast: str | None
    facts: Metadata


def predict_lesions(
    prior: Image, coarse_mask: Image, flair_channel: Image, threads: int
) -> PredictLesionsOutputs:
    """Replace the prior's white matter lesions with those of a FLAIR, where it has data.

    Parameters
    ----------
    prior
        Class probabilities from 0 to 255; see ``pipeline.prior``.
    coarse_mask
        Brain mask from the coarse network.
    flair_channel
        The aligned FLAIR; 0 where it has no data.
    threads
        Number of threads.
    """
    box, probabilities = Grid.from_image(prior), get_data(prior).copy()
    if not has_subclasses(probabilities):
        return PredictLesionsOutputs(prior, None, {})
    flair = resample_volume(get_data(flair_channel), Grid.from_image(flair_channel), box)
    normalized, ventricle_intensity = _normalize_intensity(box.make_image(flair), prior)
    if not ventricle_intensity < _MAX_VENTRICLE_INTENSITY:
        note = (
            "The FLAIR's ventricles are "
            f"{format_exceeding(ventricle_intensity, _MAX_VENTRICLE_INTENSITY, '.2f')} times as "
            f"bright as its white matter (limit {_MAX_VENTRICLE_INTENSITY}), so lesions were not "
            "taken from it."
        )
        return PredictLesionsOutputs(prior, None, {"Warnings": [note]})
    network = load_tissue_network(Settings(contrast="FLAIR"), threads)
    classes, _ = run_tissue_network(network, normalized, coarse_mask)
    is_covered = flair > 0
    coverage = is_covered[probabilities[Region.CEREBRAL_WM] > 127].mean()
    lesion = probabilities[Subclass.LESION]
    np.copyto(lesion, remove_cavities(classes, get_data(normalized)), where=is_covered)

    # A lesion is white matter, although the primary image may show it as cortex or CSF
    indices = np.nonzero(lesion > probabilities[WM_REGIONS].sum(axis=0, dtype=np.uint16))
    white, changed = lesion[indices], probabilities[:, *indices]
    hosts = find_lesion_hosts(probabilities, indices), np.arange(len(white))
    changed = np.rint(changed * ((255 - white) / (255.0 - changed[hosts])))
    changed[hosts] = changed[Subclass.LESION] = white
    probabilities[:, *indices] = changed
    if coverage < _MIN_COVERAGE:
        note = (
            f"The FLAIR covers {coverage:.0%} of the cerebral white matter; a lesion volume needs "
            f"{_MIN_COVERAGE:.0%}."
        )
        return PredictLesionsOutputs(box.make_image(probabilities), None, {"Notes": [note]})
    lesion *= is_covered
    return PredictLesionsOutputs(
        box.make_image(probabilities), "FLAIR", {"Notes": [FLAIR_LESIONS_NOTE]}
    )


def _normalize_intensity(image: Image, prior: Image) -> tuple[Image, float]:
    """Return ``image`` without bias and with WM at 1, and the intensity of its ventricles."""
    box, voxels = Grid.from_image(image), get_data(image)
    masker = Masker.from_mask(box.make_image((get_data(prior)[0] < 128) & (voxels > 0)))
    sample = masker.sample_indices()
    fractions = masker.apply_mask(prior, sample)[:CLASS_COUNT] / 255
    basis = LegendreBasis(box.shape, _FIELD_DEGREE)
    coefficients, means = fit_mixture_field(
        masker.apply_mask(image, sample)[0].astype(float),
        fractions,
        basis.evaluate_at(masker.indices[sample]),
        fractions.max(axis=0) ** 8,
    )
    white = float(means[Region.CEREBRAL_WM])
    normalized = voxels / (white * basis.compute_field(coefficients))
    return box.make_image(normalized), float(means[Region.VENTRICLES]) / white
