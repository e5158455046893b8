"""Rigid registration, against a known pose."""

import numpy as np

from brainseg_bids.registration.rigid import register_rigid
from brainseg_bids.registration.volumes import Volume
from tests.longitudinal.heads import make_pose, make_visit


def test_returned_transform_maps_fixed_points_to_the_moving_image():
    fixed, moving = make_visit(1), make_visit(2)
    transform = register_rigid(
        *Volume.from_image(moving.maps["preproc"]),
        *Volume.from_image(fixed.maps["preproc"]),
        fixed.maps["dseg"].get_fdata() > 0,
    ).transform
    points = 20 * np.eye(3)
    matrix = make_pose(2) @ np.linalg.inv(make_pose(1))
    expected = points @ matrix[:3, :3].T + matrix[:3, 3]
    np.testing.assert_allclose(transform.map_points(points), expected, atol=0.3)
