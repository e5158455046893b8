"""The multivariate skew-normal distribution: x = location + skew * |t| + noise, with t ~ N(0, 1).

Samples are arrays of (channel, voxel).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

_HALF_NORMAL_MEAN = float(np.sqrt(2 / np.pi))


@dataclass(frozen=True)
class SkewNormal:
    """Zhu et al.'s μ and Δ, each of shape (channel,), and Γ, of shape (channel, channel)."""

    location: np.ndarray
    skew: np.ndarray
    noise: np.ndarray

    @classmethod
    def from_moments(
        cls, x: np.ndarray, weights: np.ndarray, variance_floor: np.ndarray, skewed: bool = True
    ) -> SkewNormal:
        """Match mean, covariance and third moments. EM cannot leave a skew of zero by itself."""
        weights = weights / weights.sum()
        mean = x @ weights
        centered = x - mean[:, None]
        covariance = (centered * weights) @ centered.T + np.diag(variance_floor)
        third = centered**3 @ weights if skewed else np.zeros(len(x))
        skew = np.cbrt(third / (_HALF_NORMAL_MEAN * (4 / np.pi - 1)))
        # The sample skewness can exceed the maximum of a skew-normal
        explained = (1 - 2 / np.pi) * skew @ np.linalg.solve(covariance, skew)
        skew /= np.sqrt(max(float(explained) / 0.7, 1))
        noise = covariance - (1 - 2 / np.pi) * np.outer(skew, skew)
        return cls(mean - _HALF_NORMAL_MEAN * skew, skew, noise)

    @property
    def mean(self) -> np.ndarray:
        return self.location + _HALF_NORMAL_MEAN * self.skew

    def compute_negative_log_density(self, residual: np.ndarray) -> np.ndarray:
        """Return −log p, shape (voxel,), for ``residual``, the samples minus the location."""
        whitening, constant = self._normalization
        whitened = whitening.astype(residual.dtype) @ residual
        score, _ = self._compute_latent_posterior(residual)
        return constant + 0.5 * np.square(whitened).sum(axis=0) - special.log_ndtr(score)

    def compute_latent_moments(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E[|t|] and E[t²] for each sample (Eq. 12)."""
        score, spread = self._compute_latent_posterior(residual)
        # φ/Φ through erfcx, which is stable in the tail where both underflow
        ratio = _HALF_NORMAL_MEAN / special.erfcx(-score / 2**0.5)
        first = spread * (score + ratio)
        return first, spread * (spread + score * first)

    def run_em_step(
        self,
        x: np.ndarray,
        field: np.ndarray,
        weights: np.ndarray,
        moments: tuple[np.ndarray, np.ndarray],
        variance_floor: np.ndarray,
    ) -> SkewNormal:
        """One EM step (Eq. 24 to 26) for x = field * location + skew * |t| + noise."""
        first, second = moments
        weights = weights / weights.sum()
        location = (field * (x - np.outer(self.skew, first))) @ weights / (field**2 @ weights)
        residual = x - field * location[:, None]
        skew = residual @ (weights * first) / (weights @ second) if self.skew.any() else self.skew
        residual = residual - np.outer(skew, first)
        noise = (residual * weights) @ residual.T
        noise += weights @ (second - first**2) * np.outer(skew, skew) + np.diag(variance_floor)
        return SkewNormal(location, skew, noise)

    @cached_property
    def _normalization(self) -> tuple[np.ndarray, float]:
        """The matrix that whitens a residual, and the constant term of −log p."""
        scale = self.noise + np.outer(self.skew, self.skew)
        constant = float(0.5 * np.linalg.slogdet(2 * np.pi * scale)[1] - np.log(2))
        return np.linalg.inv(np.linalg.cholesky(scale)), constant

    def _compute_latent_posterior(self, residual: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the mean (in standard deviations) and standard deviation of untruncated t."""
        gain = np.linalg.solve(self.noise, self.skew)
        spread = float(1 + gain @ self.skew) ** -0.5
        return (spread * gain).astype(residual.dtype) @ residual, spread
