"""Removal of the intensity differences between aligned visits that are not anatomy."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

from brainseg_bids.algorithms.bias import FIELD_RANGE
from brainseg_bids.image.grids import Grid, resample_volume
from brainseg_bids.image.intensity import apply_cauchy_weights
from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.registration.fields import HESSIAN_ELEMENTS, average_neighbors, compute_gradient

_BIAS_SIGMA_MM = 8
_BIAS_SPACING_MM = 4
# Relative to the mean of each regressor's local energy. Far from the brain, a gain tends to 1.
_RIDGE_WEIGHT = 1e-3
_MIN_SINGULAR_RATIO = 1e-3
_MAX_SAMPLE_COUNT = 300_000
# The scale of the Cauchy weights, in median absolute residuals.
_OUTLIER_SCALE = 30.0
# Bias is matched mainly where the gradient per mm is below this.
_FLAT_GRADIENT = 0.1
# GM, WM and CSF intensities are measured in these percentages of their voxels, farthest from an
# edge. Less GM would omit the cortex; more CSF would include sulci, which darken as they widen.
_PURE_PERCENTS = (50, 50, 30)
_MIN_PURE_FRACTION = 0.9


class IntensityModel:
    """Each visit's bias field, contrast and blur, relative to the mean of the visits.

    Contrast and blur are measured where no shift of a boundary can resemble them. The tissue
    fractions select the voxels, and are the instrumental variables of the blur's regression: the
    mean image correlates with the noise of the noisier visit, which would bias both.

    Parameters
    ----------
    mean : ndarray of shape ``grid.shape``
        The mean of the visits, each scaled to a mean of 1 in the brain.
    grid : Grid
        Isotropic.
    region : ndarray of bool, of shape ``grid.shape``
        The voxels to compare.
    fractions : ndarray of shape (3, *grid.shape)
        The mean GM, WM and CSF fractions.
    use_edges : bool
        Fit uniform shifts of the pial and white surfaces as covariates of the bias field.
    thread_count : int
    """

    def __init__(
        self,
        mean: np.ndarray,
        grid: Grid,
        region: np.ndarray,
        fractions: np.ndarray,
        *,
        use_edges: bool,
        thread_count: int = 1,
    ) -> None:
        self.indices = indices = np.flatnonzero(region)
        self._thread_count = thread_count
        surfaces = (fractions[0] + fractions[1], fractions[1]) if use_edges else ()
        # The floor of a narrow sulcus has no gradient, but its neighbors do.
        tasks = [partial(_compute_gradient_energy, mean, grid.spacing[0], region)]
        tasks += [partial(_compute_gradient_energy, surface, 1) for surface in surfaces]
        energy, *edge_energies = map_in_threads(
            lambda compute_energy: compute_energy().take(indices), tasks, thread_count
        )
        regressors = np.stack([mean.take(indices), *map(np.sqrt, edge_energies)])
        self._bias = _BiasFit(regressors, 1 / (1 + energy / _FLAT_GRADIENT**2), indices, grid)

        def select_pure_voxels(tissue_index: int) -> np.ndarray:
            fraction, percent = fractions[tissue_index], _PURE_PERCENTS[tissue_index]
            if not len(members := np.flatnonzero(fraction.take(indices) > _MIN_PURE_FRACTION)):
                return members
            purity = average_neighbors(average_neighbors(fraction * region)).take(indices[members])
            return members[purity >= np.percentile(purity, 100 - percent)]

        pure_sets = map_in_threads(select_pure_voxels, range(len(fractions)), thread_count)
        self._pure_sets = [members for members in pure_sets if len(members)]
        # Blur is fitted away from CSF, where the widening of a sulcus would resemble it.
        is_parenchyma = ~dilate_mask(fractions[0] + fractions[1] < _MIN_PURE_FRACTION, 2)
        sample = np.flatnonzero(is_parenchyma.take(indices))
        self._blur_sample = sample = sample[:: 1 + len(sample) // _MAX_SAMPLE_COUNT]
        self._blur_covariates = regressors[1:, sample]
        curvatures = _compute_second_derivatives(average_neighbors(fractions[1]), indices[sample])
        self._blur_instruments = np.vstack([curvatures, self._blur_covariates], dtype=float)

    def compute_differences(
        self, mean_image: np.ndarray, values: np.ndarray, gains: list[np.ndarray]
    ) -> np.ndarray:
        """Fit the model, and return each visit's difference from the mean that it does not explain.

        Parameters
        ----------
        mean_image : ndarray of shape (x, y, z)
            The mean of the visits. Valid in the region and within 2 voxels of it.
        values : ndarray of shape (visit, len(indices))
            The visits' intensities in the region. It is overwritten with the result.
        gains : list of ndarray of shape (x, y, z)
            The visits' bias fields, to which each call adds finer detail in place.
        """
        for row, gain in zip(values, gains, strict=True):
            row /= gain.take(self.indices)
        mean, differences = values.mean(axis=0), values
        differences -= mean
        # A difference in contrast biases the other two fits, and the converse, so it is refitted.
        fit_contrast = self._prepare_contrast_fit(mean)
        differences -= fit_contrast(differences)
        differences -= self._fit_blur(differences, mean_image)
        residuals = differences - fit_contrast(differences)
        weights = compute_robust_weights(residuals)

        def remove_bias(index: int) -> None:
            update = self._bias.fit_gain(residuals[index] * weights)
            differences[index] -= (update.take(self.indices) - 1) * mean
            np.clip(gains[index] * update, *FIELD_RANGE, out=gains[index])

        map_in_threads(remove_bias, range(len(gains)), self._thread_count)
        differences -= fit_contrast(differences)
        return differences

    def _prepare_contrast_fit(self, mean: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a fit that interpolates the pure tissues' offsets, as partial volume does."""
        if not self._pure_sets:
            return np.zeros_like
        pure_sets = sorted(self._pure_sets, key=lambda members: mean[members].mean())
        knots = np.array([mean[members].mean() for members in pure_sets])
        # Piecewise linear over intensity: a constant, and one ramp from each knot to the next
        ramps = np.ones((len(knots), len(mean)), np.float32)
        ramps[1:] = ((mean - knots[:-1, None]) / np.diff(knots).clip(1e-9)[:, None]).clip(0, 1)

        def fit_contrast(differences: np.ndarray) -> np.ndarray:
            offsets = [differences.take(members, axis=1).mean(axis=1) for members in pure_sets]
            return np.diff(offsets, axis=0, prepend=np.float32(0)).T @ ramps

        return fit_contrast

    def _fit_blur(self, differences: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Fit the second derivatives of `mean`, to which a difference in blur is proportional."""
        curvatures = _compute_second_derivatives(mean, self.indices, self._thread_count)
        sample, instruments = self._blur_sample, self._blur_instruments
        design = np.vstack([curvatures[:, sample], self._blur_covariates])
        moments = instruments @ differences[:, sample].T
        coefficients = np.linalg.lstsq(instruments @ design.T, moments, _MIN_SINGULAR_RATIO)[0]
        return coefficients[: len(curvatures)].T.astype(np.float32) @ curvatures


class _BiasFit:
    """A local regression on the mean image, with further `regressors` as covariates."""

    def __init__(
        self, regressors: np.ndarray, weights: np.ndarray, indices: np.ndarray, grid: Grid
    ) -> None:
        block_size = max(1, round(_BIAS_SPACING_MM / grid.spacing[0]))
        self._grid, self._coarse = grid, grid.rescale(block_size * grid.spacing[0])
        shape = self._coarse.shape
        offsets = (np.multiply(shape, block_size) - grid.shape) // 2
        axes = zip(np.unravel_index(indices, grid.shape), offsets, strict=True)
        self._blocks = np.ravel_multi_index([(i + o) // block_size for i, o in axes], shape)
        self._weighted = regressors * weights
        normal = np.empty((*shape, len(regressors), len(regressors)))
        for i, j in zip(*np.triu_indices(len(regressors)), strict=True):
            sums = self._sum_locally(self._weighted[i] * regressors[j])
            normal[..., i, j] = normal[..., j, i] = sums
        normal += np.diag(_RIDGE_WEIGHT * normal.mean(axis=(0, 1, 2)).diagonal() + 1e-12)
        self._first_row = np.linalg.inv(normal)[..., 0, :]

    def fit_gain(self, difference: np.ndarray) -> np.ndarray:
        """Return a visit's (x, y, z) gain, from its weighted difference from the mean."""
        moments = np.stack([self._sum_locally(row * difference) for row in self._weighted], -1)
        gain = (1 + (self._first_row * moments).sum(axis=-1)).astype(np.float32)
        return resample_volume(gain.clip(*FIELD_RANGE), self._coarse, self._grid, extend=True)

    def _sum_locally(self, values: np.ndarray) -> np.ndarray:
        shape, spacing = self._coarse.shape, self._coarse.spacing
        sums = np.bincount(self._blocks, values, np.prod(shape)).reshape(shape)
        return ndimage.gaussian_filter(sums, _BIAS_SIGMA_MM / spacing, mode="constant")


def compute_robust_weights(differences: np.ndarray) -> np.ndarray:
    """Return a weight from 0 to 1 for each voxel of `differences`, of shape (visit, voxel)."""
    magnitudes = np.abs(differences).max(axis=0)
    scale = _OUTLIER_SCALE * max(float(np.median(magnitudes[::7])), 1e-3)
    return apply_cauchy_weights(1, magnitudes, scale)


def _compute_gradient_energy(
    volume: np.ndarray, spacing_mm: float, region: np.ndarray | bool = True
) -> np.ndarray:
    """Return the local mean of the squared gradient within `region`."""
    return average_neighbors(np.square(compute_gradient(volume, spacing_mm)).sum(axis=0) * region)


def _compute_second_derivatives(
    volume: np.ndarray, indices: np.ndarray, thread_count: int = 1
) -> np.ndarray:
    """Return the six second differences at flat `indices`, of shape (6, index)."""
    strides = np.array([volume.shape[1] * volume.shape[2], volume.shape[2], 1])

    def sum_neighbors(offset: int) -> np.ndarray:
        after, before = (volume.take(indices + step, mode="clip") for step in (offset, -offset))
        return after + before

    def differentiate(element: tuple[int, int]) -> np.ndarray:
        first, second = strides[list(element)]
        if first == second:
            return sum_neighbors(first) - 2 * volume.take(indices)
        return sum_neighbors(first + second) - sum_neighbors(first - second)

    return np.stack(map_in_threads(differentiate, HESSIAN_ELEMENTS, thread_count))
