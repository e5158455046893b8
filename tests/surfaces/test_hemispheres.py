"""What lies inside the white surface."""

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids.labels import LESION
from brainseg_bids.morphometry.hemispheres import extract_hemisphere
from brainseg_bids.surfaces.placement import place_white_surface
from brainseg_bids.surfaces.search import cast_rays


@pytest.mark.slow
@pytest.mark.parametrize(("label", "tissue"), [(4, 3), (0, LESION)], ids=["ventricle", "lesion"])
def test_a_cavity_below_the_cortex_leaves_no_dent(label, tissue):
    spacing, center_mm = np.array([-0.8, 1.2, 1.0]), np.array([30, -20, 10])
    affine = nb.affines.from_matvec(np.diag(spacing), center_mm - 30 * spacing)
    points = (np.moveaxis(np.indices((60, 60, 60)), 0, -1) - 30) * spacing
    radii = np.linalg.norm(points, axis=-1)
    is_cavity = (radii < 16.5) & (points[..., 2] > 0)
    wm = np.float32((18.5 - radii).clip(0, 1) * ~is_cavity)
    structures = np.select([is_cavity, radii < 18, radii < 21], [label, 2, 3]).astype(np.uint8)
    volumes = {
        "wm": wm,
        "gm": np.float32(((21.5 - radii).clip(0, 1) - wm) * ~is_cavity),
        "structures": structures,
        "dseg": np.uint8(tissue * is_cavity),
        "parcels": np.int16(1024 * (structures == 3)),
    }
    maps = {name: nb.Nifti1Image(volume, affine) for name, volume in volumes.items()}
    hemisphere = extract_hemisphere(maps, maps["parcels"], "left")
    vertices = nb.affines.apply_affine(hemisphere.affine, place_white_surface(hemisphere.inner)[0])
    np.testing.assert_allclose(np.linalg.norm(vertices - center_mm, axis=1), 18.1, atol=0.7)
    np.testing.assert_allclose(vertices.mean(axis=0), center_mm, atol=0.2)


@pytest.mark.slow
def test_the_hippocampus_is_outside_except_for_its_layer_under_the_cortex():
    x, y, z = np.indices((50, 50, 50)) - 25
    radii = np.sqrt(x**2 + y**2 + z**2)
    # It is exposed above, and covered by cortex without white matter below
    is_hippocampus = (radii < 18) & (x > 6)
    is_cortex = (radii < 21) & ((x <= 6) | (z < 0))
    structures = np.select([is_hippocampus, radii < 18, is_cortex], [17, 2, 3]).astype(np.uint8)
    volumes = {
        "wm": np.float32(structures == 2),
        "gm": np.float32(structures > 2),
        "structures": structures,
        "dseg": np.zeros_like(structures),
        "parcels": np.int16(1006 * (structures == 3)),
    }
    affine = nb.affines.from_matvec(np.eye(3), [-25, -25, -25])
    maps = {name: nb.Nifti1Image(volume, affine) for name, volume in volumes.items()}
    hemisphere = extract_hemisphere(maps, maps["parcels"], "left")
    vertices, mesh, *_ = place_white_surface(hemisphere.inner, hemisphere.removable)
    vertices = nb.affines.apply_affine(hemisphere.affine, vertices)
    assert mesh.vertex_count - len(mesh.faces) / 2 == 2
    points = np.array([[11.0, 0, 0], [11, 0, 8], [12, 0, -12], [0, 0, 0]])
    assert cast_rays(vertices, mesh.faces, points)[0].tolist() == [False, False, True, True]
