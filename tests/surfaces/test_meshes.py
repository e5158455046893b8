"""The array library, on shapes whose topology and geometry are known."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from skimage.measure import euler_number

from brainseg_bids.image.grids import get_data
from brainseg_bids.surfaces.hierarchy import build_hierarchy
from brainseg_bids.surfaces.inflation import inflate_surface, measure_spike_area
from brainseg_bids.surfaces.intersections import find_intersecting_faces, remove_intersections
from brainseg_bids.surfaces.mesh import normalize_rows
from brainseg_bids.surfaces.placement import place_pial_surface, place_white_surface
from brainseg_bids.surfaces.registration import Features, register_sphere
from brainseg_bids.surfaces.search import SphereLocator, cast_rays
from brainseg_bids.surfaces.sphere import SphereEmbedding
from brainseg_bids.surfaces.template import load_template
from brainseg_bids.surfaces.thickness import compute_vertex_thickness, compute_vertex_volumes
from brainseg_bids.surfaces.topology import correct_topology, extract_mesh
from tests.morphometry.shells import make_folded_shell

pytestmark = pytest.mark.slow


def assert_closed_with_genus_0(faces):
    edges = list(zip(faces.ravel().tolist(), np.roll(faces, 1, 1).ravel().tolist(), strict=True))
    assert len(set(edges)) == len(edges)
    assert set(edges) == {(b, a) for a, b in edges}
    assert faces.max() + 1 - len(edges) // 2 + len(faces) == 2


@cache
def measure_shell(thickness_mm, gap_mm, thinning_mm=0.0):
    """Return the white surface, the pial vertices, and the mean thickness away from the edges."""
    shell = make_folded_shell(thickness_mm, gap_mm, thinning_mm=thinning_mm)
    gm, wm = (np.pad(get_data(image), 4) for image in shell[:2])
    white = place_white_surface(wm)
    is_cortex = (np.abs(white.vertices - 27.5) < 22).all(axis=1)
    pial = place_pial_surface(white, gm + wm, is_cortex)
    np.testing.assert_array_equal(pial[~is_cortex], white.vertices[~is_cortex])
    thickness = compute_vertex_thickness(white.mesh, white.vertices, pial, is_cortex)
    weights = white.mesh.compute_areas(white.vertices) * (np.abs(white.vertices - 27.5) < 16).all(1)
    return white, pial, np.average(thickness, weights=weights)


def test_a_small_hole_is_filled_and_a_thin_handle_is_cut():
    volume = np.zeros((40, 40, 30), np.float32)
    volume[5:35, 5:35, 5:8] = 1
    volume[10, 10, 5:8] = 0
    # An arch over the plate
    volume[12:28, 20, 8:22] = 1
    volume[13:27, 20, 8:21] = 0
    assert euler_number(volume > 0, 1) == -1
    mask, defect_count = correct_topology(volume)
    assert (defect_count, euler_number(mask, 1)) == (2, 1)
    assert mask[10, 10, 5:8].any()
    assert np.count_nonzero(mask != volume) <= 4


@pytest.mark.parametrize("sigma", [0.0, 0.7, 1.5])
def test_noise_gives_a_closed_mesh_of_genus_0_without_intersections(sigma):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 24, 24)), sigma)
    volume = np.pad((0.55 + noise / noise.std()).clip(0, 1), 4).astype(np.float32)
    vertices, mesh = extract_mesh(correct_topology(volume).mask)
    assert_closed_with_genus_0(mesh.faces)
    assert not find_intersecting_faces(vertices, mesh.faces).any()


@pytest.mark.parametrize(("thickness_mm", "gap_mm"), [(1.5, 2), (2.5, 0.5), (2.5, 0), (4, 2)])
def test_a_folded_shell_has_sound_surfaces_and_its_thickness(thickness_mm, gap_mm):
    white, pial, mean_mm = measure_shell(thickness_mm, gap_mm)
    # The white surface lies about 0.1 mm outside the true one, as FreeSurfer's does
    assert mean_mm == pytest.approx(thickness_mm - 0.1, abs=0.15)
    assert_closed_with_genus_0(faces := white.mesh.faces)
    assert not any(find_intersecting_faces(v, faces).any() for v in (white.vertices, pial))
    assert not cast_rays(white.vertices, faces, pial[(pial != white.vertices).any(1)])[0].any()


def test_thinning_is_recovered():
    assert 0.07 < measure_shell(1.5, 2)[2] - measure_shell(1.5, 2, 0.1)[2] < 0.13


def test_concentric_spheres_have_their_analytic_measures():
    mesh, directions, *_ = load_template("left")
    white, pial = 20 * directions, 23 * directions @ Rotation.from_rotvec([0.1, 0, 0]).as_matrix()
    is_cortex = np.ones(mesh.vertex_count, bool)
    np.testing.assert_allclose(compute_vertex_thickness(mesh, white, pial, is_cortex), 3, atol=0.01)
    assert mesh.compute_areas(white).sum() == pytest.approx(ConvexHull(white).area, rel=1e-4)
    assert mesh.compute_curvature(white).mean() == pytest.approx(-1 / 20, rel=0.02)
    volume = compute_vertex_volumes(mesh, white, 23 * directions).sum()
    assert volume == pytest.approx(4 / 3 * np.pi * (23**3 - 20**3), rel=2e-3)
    points = np.random.default_rng(0).uniform(-25, 25, (2000, 3))
    radii = np.linalg.norm(points, axis=1)
    is_clear = np.abs(radii - 20) > 0.05
    assert np.array_equal(cast_rays(white, mesh.faces, points)[0][is_clear], radii[is_clear] < 20)
    location = SphereLocator(directions, mesh.faces).locate(points)
    actual = normalize_rows(location.interpolate(mesh.faces, directions))
    np.testing.assert_allclose(actual, normalize_rows(points), atol=1e-5)
    assert location.weights.min() >= 0


def test_a_vertex_that_pierces_the_far_side_is_found_and_moved_back():
    mesh, directions, *_ = load_template("left")
    flattened = (directions * [30, 30, 0.5]).astype(np.float32)
    pierced, top = flattened.copy(), directions[:, 2].argmax()
    pierced[top] += [0.1, 0.07, -2]
    assert not find_intersecting_faces(flattened, mesh.faces).any()
    assert find_intersecting_faces(pierced, mesh.faces)[(mesh.faces == top).any(axis=1)].all()
    repaired = remove_intersections(mesh, pierced, flattened, np.ones(mesh.vertex_count, bool))
    assert not find_intersecting_faces(repaired, mesh.faces).any()


def test_a_folded_surface_covers_the_sphere_once():
    (vertices, mesh, *_), _, _ = measure_shell(1.5, 2)
    inflated = inflate_surface(mesh, vertices)[0]
    areas = mesh.compute_areas(vertices)
    embedding = SphereEmbedding(build_hierarchy(mesh, inflated), inflated, areas)
    embedding.refine()
    assert np.linalg.det(embedding.points[mesh.faces]).min() > 0
    assert mesh.compute_areas(embedding.points).sum() == pytest.approx(4 * np.pi, rel=0.01)


@cache
def inflate_ball(has_spike):
    """Return the white surface and the inflated vertices of a ball with a radius of 16 mm."""
    x, y, z = np.indices((44, 44, 72)) - 22
    inner = (16.5 - np.sqrt(x**2 + y**2 + z**2)).clip(0, 1)
    if has_spike:
        inner = np.maximum(inner, (2 - np.hypot(x, y)).clip(0, 1) * (z > 0) * (z < 42))
    white = place_white_surface(np.float32(inner))
    return white, inflate_surface(white.mesh, white.vertices)[0]


@pytest.mark.parametrize(("has_spike", "expected_mm2"), [(False, 0), (True, 2 * np.pi * 1.6 * 26)])
def test_a_spike_is_measured(has_spike, expected_mm2):
    (vertices, mesh, *_), inflated = inflate_ball(has_spike)
    is_cortex = np.ones(mesh.vertex_count, bool)
    actual_mm2 = measure_spike_area(mesh, mesh.compute_areas(vertices), inflated, is_cortex)
    # The base of the cylinder spreads over the ball, and only the rest collapses
    assert expected_mm2 / 2 <= actual_mm2 <= expected_mm2


def test_a_spike_does_not_displace_the_rest_of_the_sphere():
    (vertices, mesh, *_), inflated = inflate_ball(True)
    areas = mesh.compute_areas(vertices)
    embedding = SphereEmbedding(build_hierarchy(mesh, inflated), inflated, areas)
    embedding.refine()
    lower_half_area = mesh.compute_areas(embedding.points)[vertices[:, 2] < 22].sum()
    assert lower_half_area == pytest.approx(2 * np.pi, rel=0.2)


def test_registration_undoes_a_known_warp_of_the_template():
    template = load_template("right")
    mesh, directions = template.mesh, template.sphere
    warped = normalize_rows(directions + 0.08 * np.sin(3 * directions[:, [1, 2, 0]]))
    shape = np.float32(70 * warped @ Rotation.from_rotvec([1, 2, 0]).as_matrix())
    features = Features(template.depth, template.curvature, template.priors.argmax(axis=1))
    levels, areas = build_hierarchy(mesh, shape), mesh.compute_areas(shape)
    embedding = register_sphere(levels, shape, areas, features, template)
    embedding.refine()
    before, after = (
        np.median(np.degrees(np.arccos(np.sum(points * directions, axis=1).clip(-1, 1))))
        for points in (warped, embedding.points)
    )
    assert after < before / 3
