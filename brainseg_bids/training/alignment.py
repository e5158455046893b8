"""Affine alignment of two scans of one person, by the tissues that a network finds in each.

It is not rigid, because public datasets often scale each contrast to a template separately.
"""

import nibabel as nb
import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import grid_sample

from brainseg_bids.image.grids import Grid

_SMOOTHING_VOXELS = (4, 1)
_POINT_STRIDE = 53
_BRAIN_RADIUS_VOXELS = 50
_MAX_ITERATIONS = 30


def align_tissues(
    fixed: np.ndarray, fixed_grid: Grid, moving: np.ndarray, moving_grid: Grid
) -> tuple[np.ndarray, float]:
    """Align two maps of (tissue, x, y, z) fractions, on grids of 1 mm in which the head is upright.

    Returns
    -------
    matrix : (4, 4) ndarray
        From the voxels of ``fixed`` to those of ``moving``.
    correlation
        Of the aligned fractions, within the brain of ``fixed``.
    """
    points, moving_points = (np.argwhere(maps.sum(axis=0) > 0.5) for maps in (fixed, moving))
    center, moving_center = points.mean(axis=0), moving_points.mean(axis=0)
    points = points[::_POINT_STRIDE]
    offsets = np.column_stack([(points - center) / _BRAIN_RADIUS_VOXELS, np.ones(len(points))])
    linear = np.diag(fixed_grid.spacing / moving_grid.spacing) * _BRAIN_RADIUS_VOXELS
    parameters = torch.tensor(np.column_stack([linear, moving_center]), requires_grad=True)
    for sigma in _SMOOTHING_VOXELS:
        target, source = (
            ndimage.gaussian_filter(m, sigma, axes=(1, 2, 3)) for m in (fixed, moving)
        )
        correlation = _maximize_correlation(parameters, offsets, target[:, *points.T], source)
    linear, shift = np.hsplit(parameters.detach().numpy(), [3])
    linear = linear / _BRAIN_RADIUS_VOXELS
    return nb.affines.from_matvec(linear, shift[:, 0] - linear @ center), correlation


def _maximize_correlation(
    parameters: torch.Tensor, offsets: np.ndarray, expected: np.ndarray, source: np.ndarray
) -> float:
    """Fit ``parameters`` (3, 4), which map ``offsets`` (point, 4) into ``source``, in place."""
    volume, target = torch.tensor(source).double()[None], torch.tensor(expected).double()
    scale = 2 / (torch.tensor(source.shape[1:]) - 1)
    optimizer = torch.optim.LBFGS(
        [parameters], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        # grid_sample takes (z, y, x), from -1 to 1
        grid = (torch.tensor(offsets) @ parameters.T * scale - 1).flip(1)
        actual = grid_sample(volume, grid[None, None, None], align_corners=True)[0, :, 0, 0]
        first, second = (values - values.mean(1, keepdim=True) for values in (actual, target))
        loss = -torch.cosine_similarity(first, second).mean()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return -compute_loss().item()
