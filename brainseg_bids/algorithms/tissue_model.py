"""The intensity model of one scan, fitted with the network's prior.

Intensities have shape (channel, voxel), primary image first; priors have shape (region, voxel).
"""

from dataclasses import dataclass, replace

import numpy as np

from brainseg_bids.algorithms import kl_fcm
from brainseg_bids.algorithms.bias import FIELD_RANGE, fit_mixture_field
from brainseg_bids.algorithms.skew_normal import SkewNormal
from brainseg_bids.algorithms.unmixing import unmix_fractions
from brainseg_bids.labels import REGIONS_TO_TISSUES, Region
from brainseg_bids.settings.fit import FitSettings

# These regions range from GM to WM intensity, and would distort the bias field
_GRADED = [Region.DEEP_GREY - 1, Region.BRAINSTEM - 1]
_GRADED_WEIGHT = 0.05
# (region, host region, fraction): the prior misses thin folia and brainstem nuclei
_EMBEDDED_REGIONS = (
    (Region.CEREBELLAR_GM, Region.BRAINSTEM, 2.0),
    (Region.CEREBELLAR_GM, Region.CEREBELLAR_WM, 0.1),
    (Region.CEREBRAL_CORTEX, Region.CEREBRAL_WM, 0.001),
)
# At this contrast-to-noise ratio of GM and WM, `fit_weight` and `doubt` have their full effect
_REFERENCE_CNR = 8.5
_CNR_EXPONENT = 2.5
# A nucleus departs from the mean of deep gray matter by far more than the noise
_DEEP_NOISE_FACTOR = 150
_PURITY_EXPONENTS = (48, 24, 12, 6)
_MIN_CORTEX_WEIGHT = 0.15
# A region with fewer effective voxels uses the parameters of its tissue's main region
_MIN_VOXEL_COUNT = 30


@dataclass(frozen=True)
class TissueModel:
    """``class_means`` has shape (channel, region), and ``noise`` (region, channel, channel)."""

    fit: kl_fcm.KlFcmFit
    class_means: np.ndarray
    noise: np.ndarray
    settings: FitSettings

    @classmethod
    def from_samples(
        cls,
        x: np.ndarray,
        prior: np.ndarray,
        intracranial_probability: np.ndarray,
        basis: np.ndarray,
        settings: FitSettings,
    ) -> TissueModel:
        """Fit the model to a sample of voxels.

        Parameters
        ----------
        x
            Intensities, shape (channel, voxel); NaN where a further channel has no data.
        prior
            Region probabilities, shape (region, voxel).
        intracranial_probability
            Shape (voxel,).
        basis
            Basis of the bias field, shape (function, voxel).
        settings
            The options of the fit.
        """
        graded = prior[_GRADED].sum(axis=0) > 0.5
        sample_weights = (
            _compute_purity_weights(prior)
            * intracranial_probability**4
            * np.where(graded, _GRADED_WEIGHT, 1)
            + 1e-12
        )
        is_covered = np.isfinite(x).all(axis=0)
        fallback = _build_fallback_matrix(prior[:, is_covered])
        # Each field is fitted wherever its own channel has data, since it cannot be extrapolated
        merged, fits = fallback.T @ prior, []
        for channel in x:
            indices = np.flatnonzero(np.isfinite(channel))
            probabilities, functions = merged.take(indices, 1), basis.take(indices, 1)
            fits.append(
                fit_mixture_field(
                    channel[indices], probabilities, functions, sample_weights[indices]
                )
            )
        coefficients, means = map(np.array, zip(*fits, strict=True))
        class_means = means @ fallback.T
        x, prior, basis = (values.compress(is_covered, 1) for values in (x, prior, basis))
        if settings.prior == "flat":
            return cls(_fit_without_prior(x, basis, settings), class_means, np.zeros(0), settings)
        fit = kl_fcm.fit_kl_fcm(
            x, prior, fallback @ prior**4 + 1e-12, basis, coefficients, settings
        )
        residual = x / (fit.field_coefficients @ basis).clip(*FIELD_RANGE) - class_means @ prior
        weights = fallback @ prior**8 + 1e-12
        noise = np.array(
            [
                (residual * class_weights) @ residual.T / class_weights.sum()
                for class_weights in weights
            ]
        )
        noise += np.diag(np.square(kl_fcm.MIN_STANDARD_DEVIATION * class_means.max(axis=1)))
        return cls(fit, class_means.astype(np.float32), noise.astype(np.float32), settings)

    @property
    def is_unmixed(self) -> bool:
        """Whether the fractions come from the linear mixing model, and not from memberships."""
        return self.settings.fractions == "unmixed" and self.settings.prior != "flat"

    def marginalize_to_t1w(self) -> TissueModel:
        """The marginal model, for voxels that the other contrasts do not cover."""
        classes = [
            SkewNormal(c.location[:1], c.skew[:1], c.noise[:1, :1]) for c in self.fit.classes
        ]
        noise = self.noise[:, :1, :1] if self.noise.size else self.noise
        return TissueModel(
            replace(self.fit, classes=classes), self.class_means[:1], noise, self.settings
        )

    def compute_memberships(
        self, x: np.ndarray, field: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        """Return memberships (region, voxel). ``field`` has the shape of ``x``."""
        if self.settings.prior == "flat":
            prior = _make_flat_prior(prior.shape[1]).astype(x.dtype)
        return kl_fcm.compute_memberships(x, field, prior, self.fit.classes, self.settings)[0]

    def compute_fractions(
        self, x: np.ndarray, field: np.ndarray, prior: np.ndarray, prior_exponent: float = 1
    ) -> np.ndarray:
        """Return volume fractions (tissue, voxel).

        ``field`` has the shape of ``x``. ``prior`` is uint8, in 255ths, and is raised to
        ``prior_exponent`` before unmixing.
        """
        settings = self.settings
        if not self.is_unmixed:
            return REGIONS_TO_TISSUES @ self.compute_memberships(x, field, normalize_prior(prior))
        prior = (np.linspace(0, 1, 256, dtype=np.float32) ** prior_exponent).take(
            prior, mode="clip"
        )
        prior /= prior.sum(axis=0)
        memberships, gain = self.compute_memberships(x, field, prior), self._compute_gain()
        # Pallidum and thalamus can be as bright as white matter, so near them the prior decides
        deep = prior[Region.DEEP_GREY - 1]
        weight = np.float32(gain * settings.fit_weight) * np.maximum(1 - 4 * deep, 0)
        expected = prior + weight * (memberships - prior)
        possible = expected.copy()
        for region, host, fraction in _EMBEDDED_REGIONS:
            possible[region - 1] += np.float32(fraction) * expected[host - 1]
        possible /= possible.sum(axis=0)
        noise = np.tensordot(self.noise, prior, (0, 0)) * (1 + _DEEP_NOISE_FACTOR * deep)
        unmixed = unmix_fractions(
            x / field, expected, possible, self.class_means, noise, gain * settings.doubt
        )
        return REGIONS_TO_TISSUES @ unmixed

    def _compute_gain(self) -> float:
        """Return the factor, up to 1, on the weight of a voxel's own intensity.

        The network has read that intensity already, so in a noisy scan it would count twice.
        """
        gray, white = Region.CEREBRAL_CORTEX - 1, Region.CEREBRAL_WM - 1
        contrast = self.class_means[:, white] - self.class_means[:, gray]
        cnr = np.sqrt(contrast @ np.linalg.solve(self.noise[white], contrast))
        return min(float(cnr) / _REFERENCE_CNR, 1) ** _CNR_EXPONENT


def normalize_prior(prior: np.ndarray) -> np.ndarray:
    """Convert ``prior`` from 255ths to float32 probabilities whose sum is 1."""
    return prior / prior.sum(axis=0, dtype=np.float32)


def _compute_purity_weights(prior: np.ndarray) -> np.ndarray:
    """Weight nearly pure voxels only, so that cortical thinning does not lower the GM mean.

    In thick slices or a weak contrast, hardly any cortex is pure, and a bias field that is fitted
    to deep WM alone diverges. So the exponent falls until the cortex keeps enough weight.
    """
    purity, cortex = prior.max(axis=0), prior[Region.CEREBRAL_CORTEX - 1]
    for exponent in _PURITY_EXPONENTS:
        weights = purity**exponent
        if weights @ cortex >= _MIN_CORTEX_WEIGHT * cortex.sum():
            break
    return weights


def _build_fallback_matrix(prior: np.ndarray) -> np.ndarray:
    """Return a one-hot (region, region) matrix that maps scarce regions to their main region."""
    present = (prior**8).sum(axis=1) >= _MIN_VOXEL_COUNT
    fallback_classes = [(r if present[r - 1] else r.tissue.main_region) - 1 for r in Region]
    return np.eye(len(Region))[fallback_classes]


def _make_flat_prior(voxel_count: int) -> np.ndarray:
    """Return a uniform prior over each tissue's main region, as (region, voxel)."""
    main = np.array([region is region.tissue.main_region for region in Region])
    return np.repeat(main[:, None] / main.sum(), voxel_count, axis=1)


def _fit_without_prior(x: np.ndarray, basis: np.ndarray, settings: FitSettings) -> kl_fcm.KlFcmFit:
    """Fit from a constant field and an initial split of CSF, GM and WM by intensity."""
    rank = np.digitize(x[0], np.percentile(x[0], [15, 62]))
    order = np.array([Region.OUTER_CSF, Region.CEREBRAL_CORTEX, Region.CEREBRAL_WM])
    start = (order[rank] == np.array(Region)[:, None]) + 1e-12
    flat_field = np.tile(np.eye(len(basis))[0], (len(x), 1))
    joint = replace(settings, field="joint")
    return kl_fcm.fit_kl_fcm(x, _make_flat_prior(x.shape[1]), start, basis, flat_field, joint)
