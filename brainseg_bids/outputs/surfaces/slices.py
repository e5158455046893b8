"""The white and the pial surface as contours on slices of the scan."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageColor
from nibabel.affines import apply_affine
from scipy import ndimage

from brainseg_bids.figures.slices import PLANES, concatenate_tiles, encode_image
from brainseg_bids.figures.style import LINE_COLORS
from brainseg_bids.image.grids import Image, get_affine_mm, get_data
from brainseg_bids.surfaces.hemisphere import Hemisphere

_TILE_SIZE = 640
_MARGIN_MM = 4
# From 0 to 1 through the cerebrum. The second coronal slice shows the entorhinal cortex
_POSITIONS = {"axial": (0.7, 0.42), "coronal": (0.3, 0.58), "sagittal": (0.25, 0.7)}


def render_slices(hemispheres: Sequence[Hemisphere], image: Image, brain: Image) -> bytes:
    """Render two rows of three planes as a JPEG. Only the voxels of ``brain`` are shown."""
    vertices = np.concatenate([item.pial for item in hemispheres])
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    side_mm = (high - low).max() + 2 * _MARGIN_MM
    start = (low + high - side_mm) / 2
    voxels, to_voxels = get_data(image) * (get_data(brain) > 0), np.linalg.inv(get_affine_mm(image))
    sampled = voxels[::3, ::3, ::3]
    display_maximum = 1.1 * np.percentile(sampled[sampled != 0], 99)

    def render_plane(axis: int, position: float) -> PIL.Image.Image:
        level, others = low[axis] + position * (high - low)[axis], np.delete(range(3), axis)
        size = _TILE_SIZE // 2
        points = np.full((size, size, 3), level)
        points[..., others] = start[others] + (np.indices((size, size)).T + 0.5) * side_mm / size
        coordinates = np.moveaxis(apply_affine(to_voxels, points), -1, 0)
        values = ndimage.map_coordinates(voxels, coordinates, float, order=1) / display_maximum
        tile = PIL.Image.fromarray((255 * values.clip(0, 1)).astype(np.uint8))
        pixels = np.array(tile.resize((_TILE_SIZE, _TILE_SIZE)).convert("RGB"))
        for item in hemispheres:
            for surface, color in (item.pial, LINE_COLORS["GM"]), (item.white, LINE_COLORS["WM"]):
                segments = _intersect_plane(surface, item.faces, axis, level)[..., others]
                _draw_segments(pixels, (segments - start[others]) * _TILE_SIZE / side_mm, color)
        return PIL.Image.fromarray(pixels[::-1])

    rows = [
        concatenate_tiles([render_plane(PLANES[n].axis, _POSITIONS[n][row]) for n in PLANES], 1)
        for row in range(2)
    ]
    return encode_image(concatenate_tiles(rows), "jpeg", quality=80, subsampling=0)


def _draw_segments(pixels: np.ndarray, segments: np.ndarray, color: str) -> None:
    """Draw on ``pixels`` (row, column, 3). ``segments`` (segment, 2, 2) have a column and a row."""
    starts, vectors = segments[:, 0], segments[:, 1] - segments[:, 0]
    fractions = np.linspace(0, 1, int(np.abs(vectors).max(initial=0)) + 2)[:, None, None]
    columns, rows = (starts + fractions * vectors).astype(int).T
    pixels[rows, columns] = PIL.ImageColor.getrgb(color)


def _intersect_plane(
    vertices: np.ndarray, faces: np.ndarray, axis: int, level: float
) -> np.ndarray:
    """Return the ends (segment, 2, 3) of the faces' intersections with a plane."""
    is_above = vertices[:, axis] > level
    a, b, c = (is_above[column] for column in faces.T)
    starts = faces[(a != b) | (b != c)]
    ends = np.roll(starts, 1, axis=1)
    is_cut = is_above[starts] != is_above[ends]
    first, second = vertices[starts[is_cut]], vertices[ends[is_cut]]
    fractions = (level - first[:, axis]) / (second - first)[:, axis]
    return (first + fractions[:, None] * (second - first)).reshape(-1, 2, 3)
