"""All the surfaces of one hemisphere, from its volumes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.surfaces.hierarchy import build_hierarchy
from brainseg_bids.surfaces.inflation import inflate_surface, measure_spike_area
from brainseg_bids.surfaces.intersections import find_intersecting_faces
from brainseg_bids.surfaces.mesh import Mesh
from brainseg_bids.surfaces.parcellation import (
    find_covered_vertices,
    label_vertices,
    sample_parcels,
)
from brainseg_bids.surfaces.placement import place_pial_surface, place_white_surface, sample_nearest
from brainseg_bids.surfaces.registration import Features, register_sphere
from brainseg_bids.surfaces.search import SphereLocator
from brainseg_bids.surfaces.sphere import count_inverted_faces
from brainseg_bids.surfaces.template import SPHERE_RADIUS_MM, Template
from brainseg_bids.surfaces.thickness import compute_vertex_thickness

# Averages the vertices around one of the template's, which are about four times as far apart
_RESAMPLING_SMOOTHING_COUNT = 5


class HemisphereVolumes(NamedTuple):
    """The volumes (x, y, z) of one hemisphere, empty within ``topology.MARGIN_VOXELS`` of the edge.

    Attributes
    ----------
    inner, tissue
        The fraction of each voxel that is inside the white surface, and inside the pial surface.
    parcels
        Rough parcels from 1 to 35 in the cortex, and 0 elsewhere.
    removable
        The part of ``inner`` that the white surface excludes as far as its topology allows.
    lesion
        Where the tissue is unknown, so that no thickness is measured.
    affine : (4, 4)
        To scanner coordinates in mm. Its determinant is positive.
    """

    inner: np.ndarray
    tissue: np.ndarray
    parcels: np.ndarray
    removable: np.ndarray
    lesion: np.ndarray
    affine: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Hemisphere:
    """The surfaces of one hemisphere. They share their faces, and their vertices correspond.

    Attributes
    ----------
    faces : (face, 3) int32
        Counterclockwise when seen from outside.
    white, pial, inflated : (vertex, 3) float32
        In scanner coordinates, in mm.
    sphere : (vertex, 3) float32
        Registered to fsaverage, with a radius of 100.
    thickness : (vertex,) float32
        In mm. It is 0 on the medial wall, and where there is no cortex to measure.
    sulc, curv : (vertex,) float32
        The sulcal depth in mm and the white surface's mean curvature in 1/mm, positive in sulci.
    parcels : (vertex,) int32
        Desikan-Killiany parcels from 1 to 35, and 0 on the medial wall.
    """

    faces: np.ndarray
    white: np.ndarray
    pial: np.ndarray
    inflated: np.ndarray
    sphere: np.ndarray
    thickness: np.ndarray
    sulc: np.ndarray
    curv: np.ndarray
    parcels: np.ndarray

    @property
    def midthickness(self) -> np.ndarray:
        """The vertices halfway between the white and the pial surface."""
        return (self.white + self.pial) / 2

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(self.faces)

    def resample_thickness(self, directions: np.ndarray) -> np.ndarray:
        """Return the thickness at fsaverage's vertices ``directions``, or 0 where there is none."""
        values = np.column_stack([self.thickness, self.thickness > 0])
        values = self.mesh.smooth_values(values, _RESAMPLING_SMOOTHING_COUNT)
        location = SphereLocator(self.sphere, self.faces).locate(directions)
        sums, weights = location.interpolate(self.faces, values).T
        return np.where(weights > 0.5, sums / weights.clip(0.5), 0).astype(np.float32)

    def resample_labels(self, template: Template, labels: np.ndarray) -> np.ndarray:
        """Bring ``labels`` from the vertices of ``template`` to these. The medial wall gets 0."""
        faces, weights = SphereLocator(template.sphere, template.mesh.faces).locate(self.sphere)
        corners = labels[template.mesh.faces[faces]]
        votes = np.matvec(corners[:, :, None] == corners[:, None], weights)
        return corners[np.arange(len(corners)), votes.argmax(axis=1)] * (self.parcels > 0)


def reconstruct_hemisphere(
    volumes: HemisphereVolumes, template: Template
) -> tuple[Hemisphere, dict[str, float]]:
    """Return the surfaces, and the statistics that describe their quality."""
    white = place_white_surface(volumes.inner, volumes.removable)
    mesh = white.mesh
    inflated, depth = inflate_surface(mesh, white.vertices)
    curvature, areas = mesh.compute_curvature(white.vertices), mesh.compute_areas(white.vertices)
    sampled = sample_parcels(mesh, white.vertices, volumes.parcels)
    embedding = register_sphere(
        build_hierarchy(mesh, inflated),
        inflated,
        areas,
        Features(depth, curvature, sampled),
        template,
    )
    embedding.refine()
    sphere = embedding.points
    del embedding
    location = SphereLocator(template.sphere, template.mesh.faces).locate(sphere)
    priors = location.interpolate(template.mesh.faces, template.priors)
    is_covered = find_covered_vertices(mesh, sampled)
    parcels = label_vertices(mesh, is_covered, priors)
    del priors
    is_cortex = parcels > 0
    pial = place_pial_surface(white, volumes.tissue * (white.mask | ~volumes.removable), is_cortex)
    is_measured = is_cortex & is_covered
    near_lesion = dilate_mask(volumes.lesion, 1)
    for surface in white.vertices, pial:
        is_measured &= ~sample_nearest(near_lesion, surface)
    white_mm, pial_mm, inflated_mm = (
        apply_affine(volumes.affine, surface).astype(np.float32)
        for surface in (white.vertices, pial, inflated)
    )
    hemisphere = Hemisphere(
        mesh.faces,
        white_mm,
        pial_mm,
        inflated_mm,
        (SPHERE_RADIUS_MM * sphere).astype(np.float32),
        compute_vertex_thickness(mesh, white_mm, pial_mm, is_cortex) * is_measured,
        depth,
        curvature,
        parcels,
    )
    is_crossing = np.any([find_intersecting_faces(v, mesh.faces) for v in (white_mm, pial_mm)], 0)
    expected_depth = location.interpolate(template.mesh.faces, template.depth)
    return hemisphere, {
        "defect_count": white.defect_count,
        "intersecting_fraction": float(is_crossing.mean()),
        "inverted_face_count": count_inverted_faces(mesh, hemisphere.sphere),
        "depth_correlation": float(np.corrcoef(depth[is_cortex], expected_depth[is_cortex])[0, 1]),
        "spike_area_mm2": measure_spike_area(mesh, areas, inflated, is_cortex),
        "unmeasured_fraction": float(1 - is_measured[is_cortex].mean()),
    }
