"""Fuzzy c-means with skew-normal distances, a KL prior term and a bias field (Zhu et al.).

Intensities have shape (channel, voxel), and priors and memberships (class, voxel). The prior is 0
for most classes in most voxels, so each density is evaluated only where its prior is positive.
"""

from dataclasses import dataclass

import numpy as np

from brainseg_bids.algorithms.bias import FIELD_RANGE, solve_field
from brainseg_bids.algorithms.skew_normal import SkewNormal
from brainseg_bids.settings.fit import FitSettings

_MAX_ITERATIONS = 12
_TOLERANCE = 3e-3
# As a fraction of the channel's mean. Prevents a degenerate density
MIN_STANDARD_DEVIATION = 0.004
# The density of a class with less total membership is not updated
_MIN_CLASS_WEIGHT = 10


@dataclass(frozen=True)
class KlFcmFit:
    """Each class's density and mean membership, the bias fields, and the energy per iteration."""

    classes: list[SkewNormal]
    weights: np.ndarray
    # (channel, basis function)
    field_coefficients: np.ndarray
    energies: list[float]


def compute_memberships(
    x: np.ndarray,
    field: np.ndarray,
    prior: np.ndarray,
    classes: list[SkewNormal],
    settings: FitSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the u that minimizes Σ u·d + β·H·u·log(u/π) in each voxel, and that minimum.

    With one confidence H per voxel, u is proportional to π·exp(−d / βH).
    """
    confidence = 1 / (1 + np.exp(-settings.gamma * (prior.max(axis=0) - settings.varsigma)))
    temperature = np.maximum(settings.beta * confidence, 1e-6)
    logits = np.full(prior.shape, -np.inf, x.dtype)
    for logit, class_prior, density in zip(logits, prior, classes, strict=True):
        # Searching booleans is several times faster than searching floats
        if not (indices := np.flatnonzero(class_prior > 0)).size:
            continue
        residual = (
            x.take(indices, 1) - field.take(indices, 1) * density.location.astype(x.dtype)[:, None]
        )
        logit[indices] = (
            np.log(class_prior[indices])
            - density.compute_negative_log_density(residual) / temperature[indices]
        )
    largest = logits.max(axis=0)
    u = np.exp(logits - largest)
    total = u.sum(axis=0)
    return u / total, -temperature * (largest + np.log(total))


def fit_kl_fcm(
    x: np.ndarray,
    prior: np.ndarray,
    initial_memberships: np.ndarray,
    basis: np.ndarray,
    field_coefficients: np.ndarray,
    settings: FitSettings,
) -> KlFcmFit:
    """Alternate updates of the memberships, the densities and, if joint, the bias fields.

    Parameters
    ----------
    x
        Intensities, shape (channel, voxel).
    prior, initial_memberships
        Shape (class, voxel).
    basis
        Shape (function, voxel).
    field_coefficients
        Initial bias fields, shape (channel, function).
    settings
        The options of the fit.
    """
    variance_floor = np.square(MIN_STANDARD_DEVIATION * x.mean(axis=1))
    field = (field_coefficients @ basis).clip(*FIELD_RANGE)
    skewed = settings.density == "skew-normal"
    classes = [
        SkewNormal.from_moments(x / field, weights, variance_floor, skewed)
        for weights in initial_memberships
    ]
    class_indices = [np.flatnonzero(class_prior) for class_prior in prior]
    energies: list[float] = []
    for _ in range(_MAX_ITERATIONS):
        u, energy = compute_memberships(x, field, prior, classes, settings)
        energies.append(float(energy.mean()))
        if len(energies) > 2 and abs(energies[-2] - energies[-1]) < _TOLERANCE:
            break
        weights, targets = np.zeros(x.shape), np.zeros(x.shape)
        for j, indices in enumerate(class_indices):
            class_intensities, class_field, class_memberships = (
                x[:, indices],
                field[:, indices],
                u[j, indices],
            )
            if class_memberships.sum() < _MIN_CLASS_WEIGHT:
                continue
            moments = classes[j].compute_latent_moments(
                class_intensities - class_field * classes[j].location[:, None]
            )
            classes[j] = density = classes[j].run_em_step(
                class_intensities, class_field, class_memberships, moments, variance_floor
            )
            if settings.field != "joint":
                continue
            # Eq. 23 for each channel, with the other channels' fields fixed
            location, precision = density.location[:, None], np.linalg.inv(density.noise)
            residual = (
                class_intensities - class_field * location - np.outer(density.skew, moments[0])
            )
            curvature = class_memberships * location**2 * np.diag(precision)[:, None]
            weights[:, indices] += curvature
            slope = class_memberships * location * (precision @ residual)
            targets[:, indices] += curvature * class_field + slope / len(x)
        if settings.field == "joint":
            pairs = zip(weights, targets, strict=True)
            field_coefficients = np.array([solve_field(basis, *pair) for pair in pairs])
            field = (field_coefficients @ basis).clip(*FIELD_RANGE)
    return KlFcmFit(classes, u.mean(axis=1), field_coefficients, energies)
