"""Scans with a known truth, drawn from a label map at BrainWeb's levels of noise and bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, resample_volume
from brainseg_bids.image.label_maps import find_unique_labels, read_labels
from brainseg_bids.image.morphology import find_bounding_box
from brainseg_bids.image.reading import Source, get_filename
from brainseg_bids.labels import REGIONS_TO_TISSUES, Region
from brainseg_bids.synthesis.acquisition import add_rician_noise, sample_smooth_field
from brainseg_bids.synthesis.head import HeadModel, prepare_head
from brainseg_bids.synthesis.label_maps import add_skull
from brainseg_bids.synthesis.materials import (
    MATERIAL_LABELS,
    MATERIAL_REGIONS,
    RIGHT_CEREBRUM,
    VENTRICLES,
    M,
)
from brainseg_bids.synthesis.render import POINT_OFFSETS, render_unaltered_materials

# The demo head's structures with a skull, written by benchmarks/demo_anatomy.py
DEMO_ANATOMY = Path(__file__).parents[1] / "data" / "demo" / "colin27_dseg.nii.gz"
CONTRASTS = ("T1w", "T2w")
# Each material's signal in those contrasts, with white matter at 1
_SIGNALS = {
    (M.CSF, *VENTRICLES, M.SPINAL_CSF, M.FALX, M.PLEXUS, M.VESSEL, M.EYE): (0.25, 2.6),
    (M.CEREBRAL_CORTEX, M.HIPPOCAMPUS, M.AMYGDALA, M.CEREBELLAR_GM): (0.68, 1.4),
    (M.CAUDATE, M.ACCUMBENS, M.PUTAMEN): (0.73, 1.35),
    (M.THALAMUS, M.PALLIDUM, M.DIENCEPHALON): (0.8, 1.2),
    (M.CEREBRAL_WM, M.CEREBELLAR_WM, M.BRAINSTEM, M.LESION, M.CLAUSTRUM, M.CORD): (1.0, 1.0),
    (M.BONE,): (0.08, 0.1),
    (M.MUSCLE, M.MUCOSA, M.DURA, M.ARTERY, M.SINUS): (0.55, 0.5),
    (M.SKIN, M.MARROW): (0.85, 0.8),
    (M.FAT,): (1.5, 1.1),
}
_REGION_MATERIALS = {
    Region.CEREBRAL_CORTEX: M.CEREBRAL_CORTEX,
    Region.DEEP_GREY: M.CAUDATE,
    Region.CEREBELLAR_GM: M.CEREBELLAR_GM,
    Region.CEREBRAL_WM: M.CEREBRAL_WM,
    Region.CEREBELLAR_WM: M.CEREBELLAR_WM,
    Region.BRAINSTEM: M.BRAINSTEM,
    Region.VENTRICLES: M.LATERAL_VENTRICLE,
    Region.OUTER_CSF: M.CSF,
}
# The renderer leaves the border of its map empty
_PADDING = 5
_WM_INTENSITY = 1000
_FIELD_KNOT_COUNT = 3


@dataclass(frozen=True)
class Phantom:
    """Images on one 1 mm grid. ``fractions`` has a channel for each ``Tissue``.

    ``scans`` and ``fields`` are under "T1w" and "T2w": scan = field × ideal image, with noise.
    """

    scans: dict[str, Image]
    fields: dict[str, Image]
    fractions: Image
    dseg: Image
    mask: Image


@dataclass(frozen=True)
class SourceHead:
    """A label map, prepared for sampling. All arrays are on the 1 mm RAS ``grid``.

    Attributes
    ----------
    labels : (x, y, z) ndarray of uint16
        FreeSurfer's labels, with a skull.
    is_occupied : (x, y, z) ndarray of bool
        The head, with a margin of one voxel.
    """

    grid: Grid
    labels: np.ndarray
    is_occupied: np.ndarray
    model: HeadModel

    @classmethod
    def from_labels(cls, source: Source) -> SourceHead:
        """Read a ``desc-regions_dseg`` image or a map with FreeSurfer's labels, on any grid."""
        labels, source_grid = read_labels(source)
        grid = source_grid.to_canonical().rescale(1.0)
        labels = np.ascontiguousarray(resample_volume(labels, source_grid, grid, order=0))
        try:
            labels = add_skull(_convert_to_aseg(np.pad(labels, _PADDING)))
            model = prepare_head(labels, surfaces_only=True)
        except InputError as error:
            raise error.with_path(get_filename(source)) from error
        grid = grid.crop(np.full(3, -_PADDING), np.add(grid.shape, _PADDING))
        return cls(grid, labels, ndimage.maximum_filter(model.materials > 0, 3), model)


@dataclass(frozen=True)
class Anatomy:
    """A head's noise-free images and true tissue fractions, from which scans are simulated."""

    grid: Grid
    ideal: dict[str, np.ndarray]
    fractions: np.ndarray

    @classmethod
    def from_labels(cls, source: Source) -> Anatomy:
        """Render a ``desc-regions_dseg`` image or a map with FreeSurfer's labels, on any grid."""
        source_head = SourceHead.from_labels(source)
        grid = source_head.grid.crop(
            np.full(3, _PADDING), np.subtract(source_head.grid.shape, _PADDING)
        )
        is_rendered = source_head.is_occupied[(slice(_PADDING, -_PADDING),) * 3]
        positions = np.argwhere(is_rendered) + _PADDING
        materials = render_unaltered_materials(source_head.model, positions, POINT_OFFSETS)
        return cls.from_materials(grid, is_rendered, materials)

    @classmethod
    def from_materials(cls, grid: Grid, is_rendered: np.ndarray, materials: np.ndarray) -> Anatomy:
        """Average ``materials`` (point, voxel), sampled where ``is_rendered`` is true."""
        signals = np.zeros((len(CONTRASTS), len(M)), np.float32)
        for members, levels in _SIGNALS.items():
            signals[:, members] = np.array(levels)[:, None]
        regions = np.equal.outer(list(Region), MATERIAL_REGIONS)
        tables = np.vstack([signals, REGIONS_TO_TISSUES @ regions]).astype(np.float32)
        # Most voxels hold one material, and need no average
        is_mixed = (materials != materials[0]).any(axis=0)
        mixtures = materials[:, is_mixed].astype(np.intp)
        volumes = np.zeros((len(tables), *grid.shape), np.float32)
        for volume, table in zip(volumes, tables, strict=True):
            values = table[materials[0]]
            values[is_mixed] = table[mixtures].mean(axis=0)
            volume[is_rendered] = values
        ideal = dict(zip(CONTRASTS, volumes, strict=False))
        return cls(grid, ideal, volumes[len(CONTRASTS) :])

    def simulate_scan(
        self,
        noise: float = 3,
        bias: float = 20,
        seed: int | Sequence[int] = 0,
        stripped: bool = False,
    ) -> Phantom:
        """Return a T1w and a T2w with their truth.

        ``noise`` is in % of white matter. The bias field spans 1 ± ``bias`` / 200 in the brain.
        """
        rng = np.random.default_rng(seed)
        mask = self.fractions.sum(axis=0) >= 0.5
        scans, fields = {}, {}
        for name, ideal in self.ideal.items():
            pattern = sample_smooth_field(rng, self.grid.shape, _FIELD_KNOT_COUNT)
            brain_values = pattern[mask]
            pattern = (pattern - brain_values.min()) / np.ptp(brain_values) - 0.5
            field = (1 + bias / 100 * pattern.clip(-0.6, 0.6)).astype(np.float32)
            scan = _WM_INTENSITY * add_rician_noise(rng, ideal * field, noise / 100)
            scans[name] = self._make_image(
                np.rint(scan * mask if stripped else scan).astype(np.int16)
            )
            fields[name] = self._make_image(field)
        dseg = ((self.fractions.argmax(axis=0) + 1) * mask).astype(np.uint8)
        return Phantom(scans, fields, *map(self._make_image, (self.fractions, dseg, mask)))

    def _make_image(self, voxels: np.ndarray) -> Image:
        image = self.grid.make_image(voxels)
        image.set_qform(image.affine, 1)
        image.header.set_xyzt_units("mm")
        return image


def _convert_to_aseg(labels: np.ndarray) -> np.ndarray:
    present = find_unique_labels(labels)
    if present == {0, *Region}:
        lookup = np.array(
            [0, *(MATERIAL_LABELS[_REGION_MATERIALS[region]][0] for region in Region)], np.uint16
        )
        labels = lookup[labels]
        start, stop = find_bounding_box(labels > 0)
        right = labels[(start[0] + stop[0]) // 2 :]
        for material, label in zip((M.CEREBRAL_WM, M.CEREBRAL_CORTEX), RIGHT_CEREBRUM, strict=True):
            right[right == MATERIAL_LABELS[material][0]] = label
        return labels
    unknown = present.difference(*MATERIAL_LABELS.values())
    if unknown or not present >= set(RIGHT_CEREBRUM):
        cause = f"it has the unknown labels {sorted(unknown)[:8]}" if unknown else "no cerebrum"
        raise InputError(
            f"neither a desc-regions_dseg image (1 to 8) nor a map with aseg's labels: {cause}"
        )
    return labels
