"""The steps of ``--surfaces``: the meshes of a result, and the parcels and thickness from them."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from brainseg_bids.image.grids import Grid, Image, get_data, make_image_like
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box, make_slices
from brainseg_bids.limits import check_limits, format_exceeding
from brainseg_bids.morphometry import cortex
from brainseg_bids.morphometry.compartments import select_labels
from brainseg_bids.morphometry.hemispheres import extract_hemisphere
from brainseg_bids.morphometry.parcels import assign_parcels
from brainseg_bids.morphometry.regions import CORTICAL_REGIONS
from brainseg_bids.morphometry.statistics import MIN_CORTEX_AREA_MM2
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.resources import release_free_memory
from brainseg_bids.structures import PARCEL_OFFSETS, SIDES
from brainseg_bids.surfaces.hemisphere import Hemisphere, reconstruct_hemisphere
from brainseg_bids.surfaces.search import cast_rays
from brainseg_bids.surfaces.template import load_template
from brainseg_bids.surfaces.thickness import compute_vertex_volumes

# Of each hemisphere's cerebral WM, and of its cortex. An adult has over 150
_MIN_VOLUME_ML = 30
# The ribbon is sought this many voxels around the label of the cortex
_RIBBON_MARGIN_VOXELS = 2


class Surfaces(NamedTuple):
    """The cortical surfaces of one scan.

    Attributes
    ----------
    hemispheres : dict
        A `Hemisphere` under "left" and "right". Empty if ``metadata["SurfacesUnavailable"]`` gives
        a reason.
    metadata : dict
        Also has ``SurfaceQuality``, by side, and ``SurfaceWarnings``.
    """

    hemispheres: dict[str, Hemisphere]
    metadata: dict[str, Any]


class SurfaceStatistics(NamedTuple):
    """The white surface's area, the volume between the surfaces, and the mean thickness by area."""

    area_mm2: float
    volume_ml: float
    thickness_mm: float | None


def reconstruct_surfaces(
    maps: Mapping[str, Image], metadata: Mapping[str, Any], thread_count: int
) -> Surfaces:
    """Make both hemispheres' surfaces. The parameters are those of `cortex.measure_cortex`."""
    cortex.check_has_structures(maps)
    if reason := _explain_missing_surfaces(maps, metadata):
        return Surfaces(
            {}, {"SurfacesUnavailable": reason, "SurfaceQuality": {}, "SurfaceWarnings": []}
        )
    parcels = assign_parcels(
        maps["gm"], maps["wm"], maps["brain"], maps["structures"], thread_count
    )
    release_free_memory()

    def reconstruct_side(side: str) -> tuple[Hemisphere, dict[str, float]]:
        return reconstruct_hemisphere(extract_hemisphere(maps, parcels, side), load_template(side))

    with threadpool_limits(1):
        results = dict(
            zip(SIDES, map_in_threads(reconstruct_side, SIDES, thread_count), strict=True)
        )
    release_free_memory()
    quality = {
        side: {name: round(value, 6) for name, value in statistics.items()}
        for side, (_, statistics) in results.items()
    }
    warnings = [
        f"{side.title()} hemisphere: {text}"
        for side in SIDES
        for text in check_limits(quality[side])
    ]
    return Surfaces(
        {side: hemisphere for side, (hemisphere, _) in results.items()},
        {"SurfacesUnavailable": None, "SurfaceQuality": quality, "SurfaceWarnings": warnings},
    )


def measure_surfaces(
    hemispheres: Mapping[str, Hemisphere],
    maps: Mapping[str, Image],
    metadata: Mapping[str, Any],
    thread_count: int,
) -> cortex.Morphometry:
    """As `cortex.measure_cortex`, with ``ParcelArea``. Without ``hemispheres``, it calls that."""
    if not hemispheres:
        return cortex.measure_cortex(maps, metadata, thread_count)
    labels = {
        side: np.where(item.parcels, item.parcels + PARCEL_OFFSETS[side], 0).astype(np.int16)
        for side, item in hemispheres.items()
    }
    groups = {region.key: region.labels for region in CORTICAL_REGIONS}
    statistics = summarize_vertices(hemispheres, labels, groups)
    volumes = {key: row.volume_ml for key, row in statistics.items()}
    measurements = cortex.build_parcel_metadata(
        metadata,
        ParcelVolumes=volumes,
        ParcelThickness={key: row.thickness_mm for key, row in statistics.items()},
        ParcelArea={key: row.area_mm2 for key, row in statistics.items()},
    )
    ribbon = Ribbon.from_surfaces(hemispheres, maps["structures"], thread_count)
    return cortex.Morphometry(
        ribbon.project_values(labels),
        ribbon.project_values({side: item.thickness for side, item in hemispheres.items()}),
        measurements | {"ThicknessUnavailable": None},
    )


def summarize_vertices[Key: Hashable](
    hemispheres: Mapping[str, Hemisphere],
    labels: Mapping[str, np.ndarray],
    groups: Mapping[Key, Collection[int]],
) -> dict[Key, SurfaceStatistics]:
    """Measure each of ``groups`` of ``labels``, which has an array (vertex,) for each side."""
    label_count = 1 + max(max(members) for members in groups.values())
    sums = np.zeros((4, label_count))
    for side, item in hemispheres.items():
        areas = item.mesh.compute_areas(item.white)
        volumes = compute_vertex_volumes(item.mesh, item.white, item.pial)
        weights = areas, volumes, areas * (item.thickness > 0), areas * item.thickness
        sums += [np.bincount(labels[side], values, label_count) for values in weights]

    def summarize_group(members: Collection[int]) -> SurfaceStatistics:
        area, volume, measured_area, product = sums[:, list(members)].sum(axis=1).tolist()
        mean_mm = product / measured_area if measured_area >= MIN_CORTEX_AREA_MM2 else None
        return SurfaceStatistics(area, volume / 1000, mean_mm)

    return {key: summarize_group(members) for key, members in groups.items()}


class Ribbon(NamedTuple):
    """The voxels of ``reference`` whose centers lie between the white and the pial surface.

    ``voxels`` has, by side, their indices (voxel, 3) and the nearest vertex of the cortex to each.
    """

    reference: Image
    voxels: dict[str, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def from_surfaces(
        cls, hemispheres: Mapping[str, Hemisphere], structures: Image, thread_count: int
    ) -> Ribbon:
        """Find the ribbon on the grid of ``structures``."""
        grid = Grid.from_image(structures)

        def find_voxels(side: str) -> tuple[np.ndarray, np.ndarray]:
            item, (label,) = hemispheres[side], select_labels("cerebral_cortex", side=side)
            mask = get_data(structures) == label
            start, stop = find_bounding_box(mask, _RIBBON_MARGIN_VOXELS)
            mask = dilate_mask(mask[make_slices(start, stop)], _RIBBON_MARGIN_VOXELS)
            indices = np.argwhere(mask) + start
            for surface, is_kept_inside in (item.white, False), (item.pial, True):
                vertices = apply_affine(np.linalg.inv(grid.affine), surface)
                indices = indices[cast_rays(vertices, item.faces, indices)[0] == is_kept_inside]
            candidates = np.flatnonzero(item.parcels)
            tree = KDTree(item.midthickness[candidates], balanced_tree=False, compact_nodes=False)
            return indices, candidates[tree.query(apply_affine(grid.affine, indices))[1]]

        voxels = map_in_threads(find_voxels, hemispheres, thread_count)
        return cls(structures, dict(zip(hemispheres, voxels, strict=True)))

    def project_values(self, values: Mapping[str, np.ndarray]) -> Image:
        """Return an image of ``values``, an array (vertex,) for each side, with 0 elsewhere."""
        volume = np.zeros(self.reference.shape, np.result_type(*values.values()), order="F")
        for side, (indices, vertices) in self.voxels.items():
            volume[tuple(indices.T)] = values[side][vertices]
        return make_image_like(volume, self.reference)


def _explain_missing_surfaces(maps: Mapping[str, Image], metadata: Mapping[str, Any]) -> str | None:
    if reason := cortex.explain_missing_thickness(maps, metadata):
        return f"Surfaces are made only where thickness can be measured. {reason}"
    labels, voxel_ml = get_data(maps["structures"]), Grid.from_image(maps["structures"]).voxel_ml
    for side in SIDES:
        for category, name in ("cerebral_wm", "WM"), ("cerebral_cortex", "cortex"):
            (label,) = select_labels(category, side=side)
            if (volume_ml := np.count_nonzero(labels == label) * voxel_ml) < _MIN_VOLUME_ML:
                return (
                    f"Surfaces need both hemispheres, but the {side} one has "
                    f"{format_exceeding(volume_ml, _MIN_VOLUME_ML, '.0f')} mL of {name} (minimum "
                    f"{_MIN_VOLUME_ML} mL)."
                )
    return None
