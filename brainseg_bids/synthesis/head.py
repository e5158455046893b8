"""A whole-head label map, prepared for rendering at any pose and resolution."""

from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path

import nibabel as nb
import numpy as np
from scipy import ndimage, special

from brainseg_bids.errors import InputError
from brainseg_bids.image.morphology import dilate_mask, fill_holes, find_bounding_box, make_slices
from brainseg_bids.synthesis import label_maps
from brainseg_bids.synthesis.materials import (
    LEFT_CEREBRUM,
    LEFT_LABELS,
    MATERIAL_LABELS,
    RIGHT_CEREBRUM,
    RIGHT_LABELS,
    M,
)

# Field.DEPTH runs from -4 mm (outside the dura) to 4 mm (inside)
DEPTH_RANGE_MM = 8.0
# Field.SINUS falls from 255, on the course of the dural sinuses, to 0 at this distance
SINUS_RANGE_MM = 10.0
# The distance that the two ventricle fields store as 255
VENTRICLE_RANGE_MM = 32.0

_REQUIRED_MATERIALS = (M.CEREBRAL_CORTEX, M.CEREBRAL_WM, M.CEREBELLAR_WM, M.THALAMUS)
_WHITE_MATERIALS = [M.CEREBRAL_WM, M.CEREBELLAR_WM, M.LESION, M.CLAUSTRUM]
_GRAY_MATERIALS = [M.CEREBRAL_CORTEX, M.HIPPOCAMPUS, M.AMYGDALA, M.CEREBELLAR_GM]
_BRAIN_MARGIN_MM = 24
_ADDED_CSF_MM = 2.5


class Field(IntEnum):
    """The channels of ``HeadModel.fields``."""

    # Smoothed indicators, which locate surfaces between voxels
    WHITE = 0
    GRAY = auto()
    FLUID = auto()
    DEPTH = auto()
    SINUS = auto()
    # The material that gray matter has here: cortex, hippocampus, amygdala or cerebellum
    GRAY_MATERIAL = auto()
    # How sharply two banks of cortex meet here, in a sulcus that the map leaves closed
    SULCUS = auto()
    # The renderer returns the channels from here on for each voxel
    WHITE_CORE = auto()
    LATERAL_VENTRICLE_DISTANCE = auto()
    THIRD_VENTRICLE_DISTANCE = auto()
    # 255 in the septum pellucidum, where the two lateral ventricles nearly touch
    SEPTUM = auto()
    IS_RIGHT = auto()
    PARCEL = auto()


@dataclass(frozen=True)
class HeadModel:
    """Arrays on a 1 mm RAS grid.

    Attributes
    ----------
    materials : (x, y, z) ndarray of uint8
        Values of ``Material``.
    fields : (x, y, z, len(Field)) ndarray of uint8
    center : (3,) ndarray
        The center of the cranium, in voxels.
    patch_centers : tuple of (n, 3) ndarray
        Voxels in the whole brain, in the deep structures, and at the dura.
    """

    materials: np.ndarray
    fields: np.ndarray
    center: np.ndarray
    patch_centers: tuple[np.ndarray, ...]


def load_head(path: Path) -> HeadModel:
    """Read a 1 mm label map for training: a whole head, or FreeSurfer's aseg or aparc+aseg."""
    image = nb.as_closest_canonical(nb.Nifti1Image.from_image(nb.load(path)))
    if not np.allclose(voxel_size := image.header.get_zooms(), 1, atol=0.01):
        raise InputError(f"the voxel size is {np.round(voxel_size, 2)} mm; expected 1 mm", path)
    original = np.ascontiguousarray(image.dataobj, np.uint16)
    labels = label_maps.convert_to_aseg(original)
    present = set(np.unique(labels).tolist())
    if unknown := present.difference(*MATERIAL_LABELS.values()):
        raise InputError(f"unknown labels {sorted(unknown)[:8]}", path)
    for material in _REQUIRED_MATERIALS:
        if present.isdisjoint(MATERIAL_LABELS[material]):
            raise InputError(f"no {material.name} (labels {MATERIAL_LABELS[material]})", path)
    labels = label_maps.refine_nuclei(label_maps.add_skull(labels, _ADDED_CSF_MM))
    head = prepare_head(labels)
    _add_training_fields(head, labels, label_maps.get_parcel_indices(original))
    return head


def prepare_head(labels: np.ndarray, *, surfaces_only: bool = False) -> HeadModel:
    """Compute the surfaces of a whole-head aseg map with 1 mm voxels.

    ``surfaces_only`` leaves out the sinuses and the white matter's core, which phantoms do not use.
    """
    lookup = np.zeros(labels.max() + 1, np.uint8)
    for material, members in MATERIAL_LABELS.items():
        lookup[[label for label in members if label < len(lookup)]] = material
    materials = lookup[labels]
    box = _find_brain_box(materials, _BRAIN_MARGIN_MM)
    cranium = materials[box]
    materials[materials == M.CSF] = M.SPINAL_CSF
    is_intracranial = _close_cranium(cranium)
    is_cerebellum, is_membrane = _find_compartments(cranium, labels[box])
    cranium[is_membrane & (cranium == M.CSF)] = M.FALX
    depth_mm = 1.5 * special.ndtri(_smooth_mask(is_intracranial, 1.5).clip(0, 1))

    is_white = np.isin(cranium, _WHITE_MATERIALS)
    fields = np.zeros((*labels.shape, len(Field)), np.uint8)
    channels = {
        Field.WHITE: _smooth_mask(is_white, 0.5),
        Field.GRAY: _smooth_mask(np.isin(cranium, _GRAY_MATERIALS), 0.55),
        Field.FLUID: _smooth_mask(np.isin(cranium, [M.CSF, M.FALX]), 0.5),
        Field.DEPTH: 0.5 + depth_mm / DEPTH_RANGE_MM,
    }
    if not surfaces_only:
        is_sinus = _find_sinuses(cranium, is_membrane & (np.abs(depth_mm - 0.5) < 0.8))
        channels[Field.SINUS] = 1 - ndimage.distance_transform_edt(~is_sinus) / SINUS_RANGE_MM
        channels[Field.WHITE_CORE] = _smooth_mask(is_white, 1.6)
    for channel, values in channels.items():
        fields[box][..., channel] = _quantize_field(values)
    gray_material = fields[..., Field.GRAY_MATERIAL]
    gray_material[:] = M.CEREBRAL_CORTEX
    gray_material[box][is_cerebellum] = M.CEREBELLAR_GM
    for material in M.HIPPOCAMPUS, M.AMYGDALA:
        gray_material[box][dilate_mask(cranium == material, 1)] = material

    is_deep = (materials >= M.BRAINSTEM) | np.isin(materials, [M.HIPPOCAMPUS, M.AMYGDALA])
    is_dura = np.abs(fields[..., Field.DEPTH].astype(np.int16) - 128) < 20
    patch_centers = (
        np.argwhere(materials >= M.LATERAL_VENTRICLE)[::50].copy(),
        np.argwhere(is_deep)[::10].copy(),
        np.argwhere(is_dura | (fields[..., Field.SINUS] > 110))[::10].copy(),
    )
    return HeadModel(materials, fields, np.argwhere(materials >= M.CSF).mean(0), patch_centers)


def _add_training_fields(head: HeadModel, labels: np.ndarray, parcels: np.ndarray) -> None:
    """Fill the channels of ``head.fields`` that phantoms do not use."""
    box = _find_brain_box(head.materials, 6)
    materials, fields, labels = head.materials[box], head.fields[box], labels[box]
    for channel, ventricle in (
        (Field.LATERAL_VENTRICLE_DISTANCE, M.LATERAL_VENTRICLE),
        (Field.THIRD_VENTRICLE_DISTANCE, M.THIRD_VENTRICLE),
    ):
        distance_mm = ndimage.distance_transform_edt(materials != ventricle)
        head.fields[..., channel] = 255
        fields[..., channel] = _quantize_field(distance_mm / VENTRICLE_RANGE_MM)

    left, right = (_smooth_mask(labels == label, 2.5) for label in (4, 43))
    fields[..., Field.SEPTUM] = _quantize_field((np.minimum(left, right) - 0.02) / 0.04)

    # The distance from white matter has a ridge where two banks of cortex meet
    distance_mm = ndimage.distance_transform_edt(~np.isin(materials, _WHITE_MATERIALS))
    ridge = -ndimage.gaussian_laplace(np.float32(distance_mm), 0.7)
    fields[..., Field.SULCUS] = _quantize_field(ridge * (distance_mm > 1.9))

    is_left, is_right = np.isin(labels, LEFT_LABELS), np.isin(labels, RIGHT_LABELS)
    balance = _smooth_mask(np.float32(is_right) - is_left, 4)
    fields[..., Field.IS_RIGHT] = (is_right | (balance > 0)) & ~is_left
    if (parcels := parcels[box]).any():
        distance_mm, nearest = ndimage.distance_transform_edt(parcels == 0, return_indices=True)
        fields[..., Field.PARCEL] = parcels[tuple(nearest)] * (distance_mm < 2)


def _find_brain_box(materials: np.ndarray, margin_mm: int) -> tuple[slice, ...]:
    start, stop = find_bounding_box(materials >= M.LATERAL_VENTRICLE)
    return make_slices(np.maximum(start - margin_mm, 0), stop + margin_mm)


def _quantize_field(values: np.ndarray) -> np.ndarray:
    return np.round(255 * np.clip(values, 0, 1))


def _smooth_mask(mask: np.ndarray, sigma_mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(mask.astype(np.float32), sigma_mm, truncate=3)


def _close_cranium(materials: np.ndarray) -> np.ndarray:
    """Fill the space inside the dura in place, end it at the foramen magnum, and return it."""
    is_brain = materials >= M.LATERAL_VENTRICLE
    is_fluid = materials == M.SPINAL_CSF
    is_fluid &= _smooth_mask(materials == M.CORD, 3) <= _smooth_mask(is_brain, 3) + 1e-3
    is_fluid[..., : np.flatnonzero(is_brain.any(axis=(0, 1)))[0]] = False
    components, _ = ndimage.label(
        fill_holes((_smooth_mask(is_brain | is_fluid, 1.2) > 0.5) | is_brain)
    )
    is_intracranial = components == np.bincount(components[is_brain]).argmax()
    is_vessel = np.isin(materials, [M.ARTERY, M.SINUS])
    materials[is_intracranial & ~is_brain] = M.CSF
    materials[is_intracranial & is_vessel] = M.VESSEL
    return is_intracranial


def _find_compartments(materials: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the posterior fossa, and of the sheets where falx and tentorium run."""
    is_left, is_right = np.isin(labels, LEFT_CEREBRUM), np.isin(labels, RIGHT_CEREBRUM)
    is_cerebellum = np.isin(materials, [M.CEREBELLAR_GM, M.CEREBELLAR_WM])
    proximity = np.stack([_smooth_mask(mask, 3) for mask in (is_left, is_right, is_cerebellum)])
    nearest = proximity.argmax(0)
    is_border = ndimage.maximum_filter(nearest, 2) != ndimage.minimum_filter(nearest, 2)
    is_between = (proximity > 0.004).sum(0) > 1
    return ((nearest == 2) | is_cerebellum) & ~is_left & ~is_right, is_border & is_between


def _find_sinuses(materials: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """Return the superior and posterior part of ``rim``, as maps often omit the dural sinuses."""
    cerebellum, nuclei = map(np.argwhere, (materials == M.CEREBELLAR_WM, materials >= M.CAUDATE))
    if not (cerebellum.size and nuclei.size):
        return np.zeros_like(rim)
    _, y, z = np.ix_(*map(np.arange, rim.shape))
    return rim & ((y < cerebellum[:, 1].mean() + 5) | (z > nuclei[:, 2].mean() + 25))
