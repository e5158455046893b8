"""Sample a head's materials at eight points a voxel, so that tissues mix as in a scanner."""

from functools import cache, partial
from typing import NamedTuple

import numba
import numpy as np
from scipy import ndimage

from brainseg_bids.compilation import compile_kernel
from brainseg_bids.synthesis.head import DEPTH_RANGE_MM, SINUS_RANGE_MM, Field, HeadModel
from brainseg_bids.synthesis.materials import M

# In voxels, from the voxel's center
POINT_OFFSETS = np.argwhere(np.ones((2, 2, 2))).astype(np.float32) / 2 - 0.25
# A threshold that unit noise never reaches
DISABLED_LEVEL = 9.0

_NOISE_SIZE = 64
_FIELD_COUNT, _MATERIAL_COUNT = len(Field), len(M)
_CAN_CAVITATE = np.array(
    [m in (M.CEREBRAL_CORTEX, M.CEREBRAL_WM, M.PUTAMEN) or M.LESION <= m < M.BRAINSTEM for m in M]
)
_kernel = partial(compile_kernel, fastmath=True)
# LLVM inlines these. Numba's own inlining takes longer to compile
_inline = numba.njit(  # type: ignore[call-overload]
    forceinline=True, fastmath=True, error_model="numpy", no_cpython_wrapper=True
)


class AnatomyParameters(NamedTuple):
    """How a rendered head departs from its label map. The defaults change nothing.

    A weight below 1 shrinks that side of a surface. A level is a threshold on unit noise.
    """

    white_weight: float = 1.0
    fluid_weight: float = 1.0
    roughness: float = 0.0
    cranium_shrink_mm: float = 0.0
    cranium_roughness_mm: float = 0.0
    dura_mm: float = 0.0
    sinus_mm: float = 0.0
    sinus_gap_mm: float = 0.0
    folia_width: float = 0.0
    vessel_width: float = 0.0
    perivascular_width: float = 0.0
    # A threshold on Field.SULCUS, from 0 to 1
    sulcus_level: float = DISABLED_LEVEL
    cavity_level: float = DISABLED_LEVEL
    fat_level: float = DISABLED_LEVEL
    marrow_level: float = DISABLED_LEVEL
    keep_lesions: bool = True
    noise_origin: float = 0.0


def render_materials(
    head: HeadModel, positions: np.ndarray, offsets: np.ndarray, parameters: AnatomyParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Sample ``head`` around each position.

    Parameters
    ----------
    positions : (..., 3) ndarray
        Voxel centers, in the head's voxels.
    offsets : (point, 3) ndarray of float32
        The sample points relative to each center, in the head's voxels.

    Returns
    -------
    materials : (point, ...) ndarray of uint8
    fields : (channel, ...) ndarray of uint8
        The channels from ``Field.WHITE_CORE`` on, at each center.
    """
    shape = positions.shape[:-1]
    centers = np.ascontiguousarray(positions, np.float32).reshape(-1, 3)
    materials = np.zeros((len(offsets), len(centers)), np.uint8)
    fields = np.zeros((len(Field) - Field.WHITE_CORE, len(centers)), np.uint8)
    noise = _create_noise()
    _render_voxels(
        head.materials, head.fields, noise, centers, offsets, parameters, materials, fields
    )
    return materials.reshape(-1, *shape), fields.reshape(-1, *shape)


def render_unaltered_materials(
    head: HeadModel, positions: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the (point, n) materials of `render_materials` with the default parameters.

    ``positions`` has shape (n, 3). Phantoms use this kernel, which compiles in a third of the time.
    """
    materials = np.zeros((len(offsets), len(positions)), np.uint8)
    centers = np.ascontiguousarray(positions, np.float32)
    votes = np.zeros(_MATERIAL_COUNT, np.float32)
    _render_unaltered_voxels(head.materials, head.fields, centers, offsets, votes, materials)
    return materials


@cache
def _create_noise() -> np.ndarray:
    """Return four channels of smooth, periodic noise with unit variance."""
    white = np.random.default_rng(0).normal(size=(_NOISE_SIZE,) * 3 + (4,))
    smooth = ndimage.gaussian_filter(white, (1.5, 1.5, 1.5, 0), mode="wrap")
    return np.pad(smooth / smooth.std(), [(0, 1)] * 3 + [(0, 0)], "wrap").astype(np.float32)


@_inline
def interpolate_channel(volume: np.ndarray, x: float, y: float, z: float, channel: int) -> float:
    i, j, k = np.uint32(x), np.uint32(y), np.uint32(z)
    u, v, w = x - i, y - j, z - k
    total = 0.0
    for a in range(2):
        for b in range(2):
            near = volume[i + a, j + b, k, channel] * (1 - w)
            far = volume[i + a, j + b, k + 1, channel] * w
            total += (u if a else 1 - u) * (v if b else 1 - v) * (near + far)
    return total


@_kernel
def _sample_noise(
    noise: np.ndarray, x: float, y: float, z: float, scale: float, origin: float, channel: int
) -> float:
    """Return noise whose blobs are about ``4 * scale`` mm across."""
    x, y, z = x / scale + origin, y / scale + 3.7 * origin, z / scale + 11.3 * origin
    n = _NOISE_SIZE
    return interpolate_channel(
        noise, x - int(x) // n * n, y - int(y) // n * n, z - int(z) // n * n, channel
    )


@_kernel
def _is_in_tube(
    noise: np.ndarray, x: float, y: float, z: float, origin: float, width: float
) -> bool:
    """The zero sets of two noise channels are sheets, which intersect in curves."""
    first = _sample_noise(noise, x, y, z, 4.0, origin, 3)
    if abs(first) >= width:
        return False
    return first**2 + _sample_noise(noise, x, y, z, 4.0, origin, 0) ** 2 < width**2


@_inline
def _vote_material(materials: np.ndarray, x: float, y: float, z: float, votes: np.ndarray) -> int:
    """Return the material with the largest trilinear weight at a point."""
    i, j, k = np.uint32(x), np.uint32(y), np.uint32(z)
    first = materials[i, j, k]
    difference = 0
    for corner in range(1, 8):
        difference |= first ^ materials[i + (corner & 1), j + (corner >> 1 & 1), k + (corner >> 2)]
    if not difference:
        return first
    u, v, w = x - i, y - j, z - k
    votes[:] = 0
    best = first
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        material = materials[i + a, j + b, k + c]
        votes[material] += (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
        if votes[material] > votes[best]:
            best = material
    return best


@_inline
def _move_cortical_surfaces(
    material: int, fields: np.ndarray, x: float, y: float, z: float, weights: tuple[float, float]
) -> int:
    """Return white matter, gray matter or CSF, given the weights of white matter and CSF."""
    white = interpolate_channel(fields, x, y, z, Field.WHITE.value) * weights[0]
    gray = interpolate_channel(fields, x, y, z, Field.GRAY.value)
    fluid = interpolate_channel(fields, x, y, z, Field.FLUID.value) * weights[1]
    if fluid >= white and fluid >= gray:
        return M.CSF.value
    nearest = fields[int(x + 0.5), int(y + 0.5), int(z + 0.5), Field.GRAY_MATERIAL.value]
    if white > gray:
        return M.CEREBELLAR_WM.value if nearest == M.CEREBELLAR_GM.value else M.CEREBRAL_WM.value
    return material if M.CEREBRAL_CORTEX.value <= material <= M.CEREBELLAR_GM.value else nearest


@_inline
def _move_dura(material: int, depth_mm: float, dura_mm: float) -> int:
    if depth_mm > 0:
        return material if material >= M.CSF.value else M.CSF.value
    if material in (M.SINUS.value, M.CORD.value, M.SPINAL_CSF.value, M.ARTERY.value):
        return material
    if depth_mm > -dura_mm:
        return M.DURA.value
    return M.BONE.value if material >= M.CSF.value else material


@_inline
def _sample_material(
    materials: np.ndarray,
    fields: np.ndarray,
    x: float,
    y: float,
    z: float,
    votes: np.ndarray,
    weights: tuple[float, float],
    shrink_mm: float,
    dura_mm: float,
    keep_lesions: bool,
) -> int:
    """Return the material at a point, with the cortical surfaces and the dura between voxels."""
    m = _vote_material(materials, x, y, z, votes)
    if m == M.LESION.value and not keep_lesions:
        m = M.CEREBRAL_WM.value
    if m == M.CSF.value or M.CEREBRAL_CORTEX.value <= m <= M.CEREBELLAR_WM.value:
        m = _move_cortical_surfaces(m, fields, x, y, z, weights)
    if m < M.LATERAL_VENTRICLE.value and fields[int(x), int(y), int(z), Field.DEPTH.value]:
        depth = interpolate_channel(fields, x, y, z, Field.DEPTH.value) / 255 - 0.5
        m = _move_dura(m, depth * DEPTH_RANGE_MM - shrink_mm, dura_mm)
    return m


@_kernel
def _render_unaltered_voxels(
    materials: np.ndarray,
    fields: np.ndarray,
    centers: np.ndarray,
    offsets: np.ndarray,
    votes: np.ndarray,
    out_materials: np.ndarray,
) -> None:
    nx, ny, nz = materials.shape
    for n in range(len(centers)):
        cx, cy, cz = centers[n, 0], centers[n, 1], centers[n, 2]
        if 3 < cx < nx - 4 and 3 < cy < ny - 4 and 3 < cz < nz - 4:
            for point in range(len(offsets)):
                x, y, z = cx + offsets[point, 0], cy + offsets[point, 1], cz + offsets[point, 2]
                out_materials[point, n] = _sample_material(
                    materials, fields, x, y, z, votes, (1.0, 1.0), 0.0, 0.0, True
                )


@_kernel
def _render_voxels(
    materials: np.ndarray,
    fields: np.ndarray,
    noise: np.ndarray,
    centers: np.ndarray,
    offsets: np.ndarray,
    p: AnatomyParameters,
    out_materials: np.ndarray,
    out_fields: np.ndarray,
) -> None:
    votes = np.zeros(_MATERIAL_COUNT, np.float32)
    origin = p.noise_origin
    nx, ny, nz = materials.shape
    for n in range(len(centers)):
        cx, cy, cz = centers[n, 0], centers[n, 1], centers[n, 2]
        if not (3 < cx < nx - 4 and 3 < cy < ny - 4 and 3 < cz < nz - 4):
            continue
        for channel in range(Field.WHITE_CORE.value, _FIELD_COUNT):
            out_fields[channel - Field.WHITE_CORE.value, n] = (
                interpolate_channel(fields, cx, cy, cz, channel) + 0.5
                if channel < Field.IS_RIGHT.value
                else fields[int(cx + 0.5), int(cy + 0.5), int(cz + 0.5), channel]
            )
        core = out_fields[0, n] / 255
        fine = _sample_noise(noise, cx, cy, cz, 0.8, origin, 0)
        medium = _sample_noise(noise, cx, cy, cz, 2.2, origin, 1)
        broad = _sample_noise(noise, cx, cy, cz, 7.0, origin, 2)
        weights = (
            p.white_weight * np.exp(p.roughness * (fine + 0.15 * medium + 0.5 * broad)),
            p.fluid_weight * np.exp(p.roughness * (medium - 0.7 * fine)),
        )
        dura_mm = p.dura_mm * (1 + 0.5 * broad + 0.5 * medium)
        # Field.DEPTH saturates deep in the cranium
        shrink_mm = p.cranium_shrink_mm + p.cranium_roughness_mm * (0.7 * medium + 0.5 * fine)
        shrink_mm = min(shrink_mm, 0.45 * DEPTH_RANGE_MM)
        sinus_mm = p.sinus_mm * (1 + 0.2 * broad)
        sulcus_level = 255 * max(p.sulcus_level + 0.12 * medium + 0.1 * broad, 0.3)
        is_cavity = p.cavity_level < DISABLED_LEVEL and (
            _sample_noise(noise, cx, cy, cz, 14.0, origin, 3) + 0.1 * medium > p.cavity_level
        )
        for point in range(len(offsets)):
            x = min(max(cx + offsets[point, 0], 0.0), nx - 1.01)
            y = min(max(cy + offsets[point, 1], 0.0), ny - 1.01)
            z = min(max(cz + offsets[point, 2], 0.0), nz - 1.01)
            i, j, k = int(x), int(y), int(z)
            m = _sample_material(
                materials, fields, x, y, z, votes, weights, shrink_mm, dura_mm, p.keep_lesions
            )
            if p.sinus_mm > 0 and fields[i, j, k, Field.SINUS.value]:
                proximity = interpolate_channel(fields, x, y, z, Field.SINUS.value) / 255
                distance_mm = (1 - proximity) * SINUS_RANGE_MM
                if core < 0.07 and m <= M.CEREBELLAR_GM.value:
                    if distance_mm < sinus_mm and fields[i, j, k, Field.DEPTH.value] > 50:
                        m = M.SINUS.value
                    elif distance_mm < sinus_mm + p.sinus_gap_mm and m > M.CSF.value:
                        m = M.CSF.value

            if m == M.CEREBRAL_CORTEX.value and p.sulcus_level < DISABLED_LEVEL:
                if interpolate_channel(fields, x, y, z, Field.SULCUS.value) > sulcus_level:
                    m = M.CSF.value
            elif m == M.CEREBELLAR_GM.value and p.folia_width > 0:
                # Sheets that run across the midline: white in the depth, CSF between them
                fold = abs(_sample_noise(noise, 0.35 * x, y, z, 1.5, origin, 3))
                if fold < p.folia_width * (0.25 + 2 * core):
                    if interpolate_channel(fields, x, y, z, Field.DEPTH.value) > 240:
                        m = M.CEREBELLAR_WM.value
                elif fold > 2.4 - p.folia_width and core < 0.05:
                    m = M.CSF.value
            elif m == M.CSF.value and p.vessel_width > 0:
                if _is_in_tube(noise, x, y, z, origin, p.vessel_width):
                    m = M.VESSEL.value
            elif m == M.CEREBRAL_WM.value and p.perivascular_width > 0:
                if core > 0.8 and _is_in_tube(noise, x, y, z, origin, p.perivascular_width):
                    m = M.PERIVASCULAR_SPACE.value
            elif m == M.MUSCLE.value:
                if broad + 0.7 * medium + 0.3 * fine > p.fat_level:
                    m = M.FAT.value
            elif m == M.BONE.value and fields[i, j, k, Field.DEPTH.value] < 75:
                m = M.MARROW.value if broad + 0.4 * medium > p.marrow_level else m
            if is_cavity and _CAN_CAVITATE[m]:
                m = M.CSF.value
            out_materials[point, n] = m
