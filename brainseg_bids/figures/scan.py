"""The figures of one scan. None shows the head beyond ``VISIBLE_MARGIN_MM`` from the brain mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import nibabel as nb
import numpy as np
from PIL import Image, ImageColor, ImageDraw
from PIL.Image import Resampling
from scipy import ndimage

from brainseg_bids.figures.slices import PLANES, SliceView, concatenate_tiles, encode_image
from brainseg_bids.figures.style import (
    FIELD_COLORS,
    FIELD_LIMIT,
    LINE_COLORS,
    UNCERTAINTY_COLOR,
    make_data_uri,
)
from brainseg_bids.labels import LESION, TISSUE_COLORS, Tissue
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.qc.arrays import ScanArrays
from brainseg_bids.structures import STRUCTURES

# Enough to see cortex that the mask has missed, and too little to reach the eyes or the face
VISIBLE_MARGIN_MM = 7
_FADE_MM = 2
# In pixels. Contours are finer than the scan, so that they hide little of it
_TILE_SIZE, _FINE_TILE_SIZE = 240, 480
_SLICE_COUNT = 18
# Leaves room, within 3 MB a scan, for the rest of the page
_MAX_STACK_BYTES = 2_200_000
_PANEL_POSITION = 0.53
# The bias panels' window, relative to the median tissue intensity, shows a drift of a few percent
_BIAS_WINDOW = (0.45, 1.5)
_LABEL_OPACITY = 0.5
# Each plane of the structures figure is the slice with the largest area of this structure
_STRUCTURE_PLANES = {"axial": "putamen", "coronal": "hippocampus", "sagittal": "hippocampus"}
_LINE_PALETTE = [
    channel for color in ("black", *LINE_COLORS.values()) for channel in ImageColor.getrgb(color)
]


def render_stacks(arrays: ScanArrays, thread_count: int) -> dict[str, Any]:
    """Render the slice viewer's images.

    Returns
    -------
    dict
        "Slices" is the number of slices in each plane. "Planes" has, for each plane, the letters
        of its "Sides", each slice's "Positions" as text, and the "Scan" and its "Contours" as
        data URIs of one column of tiles.
    """
    slice_count = _SLICE_COUNT
    while True:
        planes = {name: _render_stack(arrays, name, slice_count, thread_count) for name in PLANES}
        byte_count = sum(len(plane["Scan"]) + len(plane["Contours"]) for plane in planes.values())
        if byte_count <= _MAX_STACK_BYTES:
            return {"Slices": slice_count, "Planes": planes}
        # The contours of a noisy scan compress badly
        slice_count = slice_count * _MAX_STACK_BYTES // byte_count


def render_panels(arrays: ScanArrays) -> dict[str, str]:
    """Render the fractions, the uncertainty and the bias correction, as data URIs by name."""
    rows = [
        _render_panel_tiles(arrays, _select_slice(arrays, plane, _PANEL_POSITION))
        for plane in ("axial", "coronal")
    ]
    return {
        name: _make_jpeg_uri(concatenate_tiles([row[name] for row in rows])) for name in rows[0]
    }


def render_anatomy(arrays: ScanArrays) -> dict[str, list[dict[str, str]]]:
    """Render the "Structures" and the "WMH", if the result has them.

    Returns
    -------
    dict
        For each map, a list of slices, each with its "Image" as a data URI, "Sides" and "Position".
    """
    anatomy: dict[str, list[dict[str, str]]] = {}

    def add_slice(name: str, plane: str, target: np.ndarray) -> None:
        view = _select_slice(arrays, plane, _PANEL_POSITION)
        areas = np.moveaxis(target, view.axis, 0).sum(axis=(1, 2))
        if areas.any():
            view = replace(view, index=int(areas.argmax()))
        render = _render_structures if name == "Structures" else _render_wmh
        anatomy.setdefault(name, []).append(
            {
                "Image": _make_jpeg_uri(render(arrays, view)),
                "Sides": _get_sides(arrays, plane),
                "Position": _format_position(arrays, view),
            }
        )

    if arrays.structures is not None:
        for plane, category in _STRUCTURE_PLANES.items():
            labels = [structure.label for structure in STRUCTURES if structure.category == category]
            add_slice("Structures", plane, np.isin(arrays.structures, labels))
    if arrays.wmh is not None:
        for plane in PLANES:
            add_slice("WMH", plane, arrays.wmh)
    return anatomy


def render_overview(
    arrays: ScanArrays, position: float = 0.55, *, contours: bool = True
) -> Image.Image:
    """Render the three planes in a row, at ``position`` from 0 to 1 through the brain."""
    tiles = []
    for plane in PLANES:
        view = _select_slice(arrays, plane, position)
        tile = _render_scan(arrays, view, _FINE_TILE_SIZE).convert("RGB")
        if contours:
            lines = _render_contours(arrays, view)
            line_mask = lines.point(lambda index: 255 if index else 0)
            lines.putpalette(_LINE_PALETTE)
            tile.paste(lines.convert("RGB"), mask=line_mask)
        for side, x in zip(_get_sides(arrays, plane), (16, _FINE_TILE_SIZE - 16), strict=True):
            ImageDraw.Draw(tile).text((x, 20), side, "white", anchor="mm", font_size=20)
        tiles.append(tile)
    return concatenate_tiles(tiles, axis=1)


def _select_slice(arrays: ScanArrays, plane: str, position: float) -> SliceView:
    return SliceView.from_position(arrays.brain_bounding_box, arrays.spacing, plane, position)


def _get_sides(arrays: ScanArrays, plane: str) -> str:
    return PLANES[plane].sides if arrays.sides_known else "??"


def _format_position(arrays: ScanArrays, view: SliceView) -> str:
    """Return the scanner coordinate of the slice's center, and a sagittal slice's hemisphere."""
    start, stop = arrays.brain_bounding_box
    center = (start + stop - 1) / 2
    offset = view.index - center[view.axis]
    center[view.axis] = view.index
    coordinate = round(nb.affines.apply_affine(arrays.affine, center)[view.axis])
    text = f"{'xyz'[view.axis]} = {coordinate} mm"
    if view.axis != PLANES["sagittal"].axis:
        return text
    if not arrays.sides_known:
        return f"{text}, side unknown"
    # The scanner's x = 0 need not be the brain's midline
    return f"{text}, {'left' if offset < 0 else 'right'}" if offset else f"{text}, midline"


def _extract_defaced_slice(arrays: ScanArrays, view: SliceView) -> np.ndarray:
    """Return the scan's slice, with zeros beyond ``VISIBLE_MARGIN_MM`` from the brain mask."""
    mask, spacing = view.extract_slice(arrays.labels) > 0, np.delete(arrays.spacing, view.axis)
    defaced = np.zeros(mask.shape, np.float32)
    # The distance transform is slow, so it covers only the mask's bounding box and the margin
    for bounds in ndimage.find_objects(mask.view(np.uint8)):
        margins = np.ceil(VISIBLE_MARGIN_MM / spacing).astype(int)
        crop = tuple(
            slice(max(bound.start - margin, 0), bound.stop + margin)
            for bound, margin in zip(bounds, margins, strict=True)
        )
        distance_mm = ndimage.distance_transform_edt(~mask[crop], spacing)
        opacity = ((VISIBLE_MARGIN_MM - distance_mm) / _FADE_MM).clip(0, 1)
        defaced[crop] = opacity * view.extract_slice(arrays.scan)[crop]
    return defaced


def _render_scan(arrays: ScanArrays, view: SliceView, size: int = _TILE_SIZE) -> Image.Image:
    values = _extract_defaced_slice(arrays, view) / arrays.display_maximum
    return view.render_tile(values, size, Resampling.BICUBIC)


def _render_contours(arrays: ScanArrays, view: SliceView) -> Image.Image:
    """Return an image of indices into ``_LINE_PALETTE``, with 0 where there is no line."""
    gm, wm, labels = map(view.extract_slice, (arrays.gm, arrays.wm, arrays.labels))
    shapes = {"GM": gm + wm, "WM": wm, "Mask": labels > 0, "Lesion": labels == LESION}
    if arrays.wmh is not None:
        shapes["WMH"] = view.extract_slice(arrays.wmh)
    lines = np.zeros((_FINE_TILE_SIZE, _FINE_TILE_SIZE), np.uint8)
    for index, name in enumerate(LINE_COLORS, start=1):
        if name in shapes:
            np.copyto(lines, index, where=view.find_contour(shapes[name], _FINE_TILE_SIZE))
    return Image.fromarray(lines)


def _render_stack(
    arrays: ScanArrays, plane: str, slice_count: int, thread_count: int
) -> dict[str, Any]:
    views = [_select_slice(arrays, plane, (n + 0.5) / slice_count) for n in range(slice_count)]
    scans = map_in_threads(lambda view: _render_scan(arrays, view), views, thread_count)
    lines = map_in_threads(lambda view: _render_contours(arrays, view), views, thread_count)
    contours = concatenate_tiles(lines)
    contours.putpalette(_LINE_PALETTE)
    png = encode_image(contours, "png", transparency=0, compress_level=3)
    return {
        "Sides": _get_sides(arrays, plane),
        "Positions": [_format_position(arrays, view) for view in views],
        "Scan": _make_jpeg_uri(concatenate_tiles(scans)),
        "Contours": make_data_uri(png, "png"),
    }


def _render_panel_tiles(arrays: ScanArrays, view: SliceView) -> dict[str, Image.Image]:
    gm, wm, labels, field, uncertain = map(
        view.extract_slice,
        (arrays.gm, arrays.wm, arrays.labels, arrays.bias_field, arrays.uncertain),
    )
    csf = ((labels > 0) & (labels != LESION)) - gm - wm
    tiles = {
        tissue.name: _apply_colormap(
            view.render_tile(fraction, _TILE_SIZE), ["black", TISSUE_COLORS[tissue]]
        )
        for tissue, fraction in zip(Tissue, (gm, wm, csf), strict=True)
    }
    tiles["Unsure"] = _apply_colormap(_render_scan(arrays, view), ["black", "#999"])
    tiles["Unsure"].paste(UNCERTAINTY_COLOR, mask=view.render_tile(uncertain > 0, _TILE_SIZE))
    corrected = _extract_defaced_slice(arrays, view) / np.median(arrays.sample_voxels(arrays.scan))
    low, high = _BIAS_WINDOW
    for name, values in ("Before", corrected * field), ("After", corrected):
        windowed = (values - low) / (high - low)
        tiles[name] = view.render_tile(windowed, _TILE_SIZE, Resampling.BICUBIC)
    scaled_field = view.render_tile(0.5 + 0.5 * np.log(field) / np.log(FIELD_LIMIT), _TILE_SIZE)
    tiles["Field"] = Image.new("RGB", scaled_field.size)
    tiles["Field"].paste(
        _apply_colormap(scaled_field, FIELD_COLORS), mask=view.render_tile(labels > 0, _TILE_SIZE)
    )
    return tiles


def _render_structures(arrays: ScanArrays, view: SliceView) -> Image.Image:
    assert arrays.structures is not None
    colors = np.zeros((256, 4), np.uint8)
    for structure in STRUCTURES:
        colors[structure.label] = (*ImageColor.getrgb(structure.color), int(255 * _LABEL_OPACITY))
    labels = view.render_labels(view.extract_slice(arrays.structures), _FINE_TILE_SIZE)
    tile = _render_scan(arrays, view, _FINE_TILE_SIZE).convert("RGBA")
    return Image.alpha_composite(tile, Image.fromarray(colors[labels])).convert("RGB")


def _render_wmh(arrays: ScanArrays, view: SliceView) -> Image.Image:
    assert arrays.wmh is not None
    tile = _render_scan(arrays, view, _FINE_TILE_SIZE).convert("RGB")
    contour = view.find_contour(view.extract_slice(arrays.wmh), _FINE_TILE_SIZE)
    tile.paste(LINE_COLORS["WMH"], mask=Image.fromarray(contour))
    return tile


def _apply_colormap(gray: Image.Image, colors: Sequence[str]) -> Image.Image:
    stops = np.array([ImageColor.getrgb(color) for color in colors])
    table = [np.interp(range(256), np.linspace(0, 255, len(stops)), band) for band in stops.T]
    return Image.fromarray(np.transpose(table).astype(np.uint8)[np.asarray(gray)])


def _make_jpeg_uri(image: Image.Image) -> str:
    return make_data_uri(encode_image(image, "jpeg", quality=85, subsampling=0), "jpeg")
