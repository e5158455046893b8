"""The ``fit_skew_normal`` stage."""

from functools import partial
from typing import NamedTuple

import numpy as np

from brainseg_bids.algorithms.bias import LegendreBasis
from brainseg_bids.algorithms.pial_border import find_pial_border, redistribute_residuals
from brainseg_bids.algorithms.tissue_model import TissueModel, normalize_prior
from brainseg_bids.image.grids import Grid, Image
from brainseg_bids.image.morphology import gather_voxels
from brainseg_bids.labels import REGIONS_TO_TISSUES, Region, Tissue
from brainseg_bids.networks.contract import ModelConstants
from brainseg_bids.parallel import call_in_threads, split_into_chunks
from brainseg_bids.pipeline import Metadata
from brainseg_bids.pipeline.masker import (
    ClassificationOutputs,
    Masker,
    find_uncertain_voxels,
    select_regions,
)
from brainseg_bids.pipeline.prior import Subclass
from brainseg_bids.settings import Settings

_MIN_INTRACRANIAL_PROBABILITY = 0.6


class _Voxels(NamedTuple):
    """``intensities`` is (channel, voxel), ``regions`` (region, voxel), and the rest (voxel,)."""

    intensities: np.ndarray
    regions: np.ndarray
    intracranial_probability: np.ndarray
    lesion_probability: np.ndarray


def fit_skew_normal(
    conformed: Image,
    prior: Image,
    mask: Image,
    settings: Settings,
    threads: int,
    is_intracranial_mask: bool,
    contrasts: Image | None = None,
    lesion: Image | None = None,
    model_constants: dict[str, float] | None = None,
) -> ClassificationOutputs:
    """Fit the skew-normal model, and compute volume fractions.

    Parameters
    ----------
    conformed
        The primary image on the working grid.
    prior
        Class probabilities from 0 to 255: background, then each ``Region``.
    mask
        Brain mask on the working grid.
    settings
        The method's options.
    threads
        Number of threads.
    is_intracranial_mask
        Whether the mask follows the dura.
    contrasts
        Additional channels on the grid of ``mask``; NaN outside their field of view.
    lesion
        Voxels to exclude from the fit, on the grid of ``mask``.
    model_constants
        The fields of the tissue network's ``ModelConstants``.
    """
    exponent = ModelConstants(**model_constants or {}).prior_exponent
    masker = Masker.from_mask(mask)
    images = [masker.flatten_image(image) for image in (conformed, contrasts) if image is not None]
    channels = masker.flatten_image(prior)

    def gather_inputs(indices: np.ndarray) -> _Voxels:
        values = channels.take(indices, axis=1)
        # The slice is empty if the model has no lesion class
        return _Voxels(
            np.vstack([image.take(indices, axis=1) for image in images]),
            select_regions(values),
            1 - values[0] / np.float32(255),
            values[Subclass.LESION : Subclass.LESION + 1].sum(axis=0, dtype=np.float32) / 255,
        )

    sample = masker.indices[masker.sample_indices(excluded=lesion)]
    sample = sample[gather_inputs(sample).lesion_probability < 0.5]
    sampled = gather_inputs(sample)
    sampled_intensities = sampled.intensities.astype(float)
    sampled_prior = sampled.regions / sampled.regions.sum(axis=0, dtype=float)
    legendre_basis = LegendreBasis(masker.grid.shape, settings.fit.bias_degree)
    basis = legendre_basis.evaluate_at(sample)
    arguments = sampled_intensities, sampled_prior, sampled.intracranial_probability, basis
    model, border = call_in_threads(
        [
            partial(TissueModel.from_samples, *arguments, settings.fit),
            partial(_find_border_indices, masker, channels, lesion),
        ],
        threads,
    )

    fields = np.stack([legendre_basis.compute_field(c) for c in model.fit.field_coefficients])
    fractions = np.zeros((len(REGIONS_TO_TISSUES), *masker.grid.shape), np.float32)
    uncertain = np.zeros(masker.grid.shape, bool)

    def classify_voxels(indices: np.ndarray) -> None:
        values = _compute_fractions(
            model,
            gather_inputs(indices),
            gather_voxels(fields, indices),
            exponent,
            is_intracranial_mask,
        )
        for volume, channel in zip(fractions, values, strict=True):
            volume.reshape(-1)[indices] = channel
        uncertain.reshape(-1)[indices] = find_uncertain_voxels(values)

    def describe_fit() -> Metadata:
        is_covered = np.isfinite(sampled_intensities).all(axis=0)
        x, expected = sampled_intensities[:, is_covered], sampled_prior[:, is_covered]
        field = gather_voxels(fields, sample[is_covered])
        return _describe_fit(model, model.compute_memberships(x, field, expected), expected)

    chunks = [masker.indices[chunk] for chunk in split_into_chunks(len(masker.indices))]
    field_image, facts, *_ = call_in_threads(
        [
            partial(masker.make_bias_field_image, fields[0], Grid.from_image(conformed)),
            describe_fit,
            *(partial(classify_voxels, indices) for indices in chunks),
        ],
        threads,
    )
    # In other contrasts, CSF is too variable or too like cortex for its residuals to be volumes
    if model.is_unmixed and settings.contrast == "T1w":
        corrected = images[0][0].take(border) / fields[0].take(border)
        means = model.class_means[0, [tissue.main_region - 1 for tissue in Tissue]]
        redistribute_residuals(fractions, border, corrected, means, masker.grid, threads)
    return ClassificationOutputs(
        masker.grid.make_image(fractions), masker.grid.make_image(uncertain), field_image, facts
    )


def _find_border_indices(masker: Masker, prior: np.ndarray, lesion: Image | None) -> np.ndarray:
    """Return the flat indices of the pial border in the mask. ``prior`` is (channel, voxel)."""
    indices = np.flatnonzero(find_pial_border(prior.reshape(-1, *masker.grid.shape)) & masker.mask)
    return indices if lesion is None else indices[masker.flatten_image(lesion)[0, indices] == 0]


def _compute_fractions(
    model: TissueModel,
    voxels: _Voxels,
    field: np.ndarray,
    prior_exponent: float,
    is_intracranial_mask: bool,
) -> np.ndarray:
    """Return the fractions (tissue, voxel). ``field`` has the shape of the intensities."""
    x, prior = voxels.intensities, voxels.regions
    fractions = model.compute_fractions(np.nan_to_num(x), field, prior, prior_exponent)
    if (uncovered := ~np.isfinite(x).all(axis=0)).any():
        t1w = x[:1, uncovered], field[:1, uncovered], prior[:, uncovered]
        fractions[:, uncovered] = model.marginalize_to_t1w().compute_fractions(*t1w, prior_exponent)
    # A lesion is white matter whatever its intensity, so there the prior decides
    prior_weight = np.minimum(2 * voxels.lesion_probability, 1)
    if is_intracranial_mask:
        # Dura, marrow and sinuses are as bright as tissue, so among them the prior decides
        prior_weight = np.maximum(
            1 - voxels.intracranial_probability / _MIN_INTRACRANIAL_PROBABILITY, prior_weight
        )
    indices = np.flatnonzero(prior_weight > 0)
    expected = REGIONS_TO_TISSUES @ normalize_prior(prior[:, indices])
    fractions[:, indices] += prior_weight[indices] * (expected - fractions[:, indices])
    return fractions


def _describe_fit(model: TissueModel, memberships: np.ndarray, prior: np.ndarray) -> Metadata:
    classes = {
        region.label: {
            "Tissue": region.tissue.name,
            "Weight": float(weight),
            "Location": density.location.tolist(),
            "Skew": density.skew.tolist(),
            "Noise": density.noise.tolist(),
        }
        for region, density, weight in zip(
            Region, model.fit.classes, model.fit.weights, strict=True
        )
        if weight
    }
    fitted, expected = ((REGIONS_TO_TISSUES @ u).argmax(axis=0) for u in (memberships, prior))
    return {
        "Fit": {"Objective": model.fit.energies, "Classes": classes},
        "PriorDisagreement": float(np.mean(fitted != expected)),
    }
