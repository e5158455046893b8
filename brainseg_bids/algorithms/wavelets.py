"""The undecimated wavelet transform, with every band aligned to the image."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pywt
from scipy import ndimage

from brainseg_bids.image.separable import apply_along_axes


@dataclass(frozen=True)
class Band:
    """``passes`` has an L (low) or H (high) for each axis that is transformed, from the first."""

    passes: str
    level: int

    @property
    def name(self) -> str:
        return f"{self.passes}{self.level}" if self.level else "grey"

    def filter_volume(self, volume: np.ndarray, wavelet: str, stride: int = 1) -> np.ndarray:
        """Return this band at every ``stride``-th voxel. Approximations keep the image's scale."""
        matrices: list[np.ndarray | None] = [None] * 3
        for axis, pass_band in enumerate(self.passes if self.level else ""):
            identity = np.eye(volume.shape[axis], dtype=np.float32)
            kernel = _build_kernel(wavelet, self.level, pass_band)
            matrices[axis] = ndimage.convolve1d(identity, kernel, axis=0)[::stride]
        slices = tuple(slice(None, None, stride if matrix is None else 1) for matrix in matrices)
        return apply_along_axes(volume[slices], matrices)


def list_bands(level_count: int, axis_count: int, *, every_approximation: bool) -> list[Band]:
    """List the approximations, then the detail bands, of a transform over ``axis_count`` axes."""
    approximation, *details = ("".join(passes) for passes in product("LH", repeat=axis_count))
    first = 0 if every_approximation else level_count
    return [Band(approximation, level) for level in range(first, level_count + 1)] + [
        Band(passes, level) for level in range(1, level_count + 1) for passes in details
    ]


def _build_kernel(wavelet: str, level: int, pass_band: str) -> np.ndarray:
    """Return PyWavelets' impulse response, centered on its energy.

    An asymmetric wavelet would otherwise move each band by several voxels.
    """
    size = 2 ** (level + 2) * pywt.Wavelet(wavelet).dec_len
    impulse = np.eye(1, size, size // 2)[0]
    response = pywt.swt(impulse, wavelet, level)[0]["LH".index(pass_band)] / 2 ** (level / 2)
    center = round(np.average(np.arange(size), weights=response**2))
    radius = np.abs(np.flatnonzero(response) - center).max()
    return response[center - radius : center + radius + 1]
