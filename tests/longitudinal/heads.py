"""Small analytic heads, which can be sampled in any pose and whose volumes are known."""

import nibabel as nb
import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from brainseg_bids.longitudinal import Visit

SPACING_MM = 2.0
AFFINE = nb.affines.from_matvec(SPACING_MM * np.eye(3), [-51] * 3)
POINTS = nb.affines.apply_affine(AFFINE, np.moveaxis(np.indices((52,) * 3), 0, -1))
EDGE_WIDTH_MM = 0.7


def make_pose(seed):
    """Return a rigid matrix from head coordinates to scanner coordinates."""
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix()
    return nb.affines.from_matvec(rotation, rng.normal(0, 1.5, 3))


def make_visit(
    seed,
    person=0,
    thinning_mm=0.0,
    ventricle_mm=8.0,
    scale=1.0,
    stripped=False,
    transform=None,
    distortion=0.0,
):
    """Return a visit with true fractions. `seed` sets its pose, noise, bias and gain.

    `transform` is applied to the noiseless image, in which CSF, GM and WM are 0.3, 0.7 and 1.05.
    `distortion` is the gradient of the volume ratio, per mm.
    """
    points = nb.affines.apply_affine(np.linalg.inv(make_pose(seed)), POINTS) / scale
    points[..., 2] += distortion * points[..., 2] ** 2 / 2
    waves = np.random.default_rng(100 + person).normal(0, 0.3, (12, 4))
    folds = np.sin(points @ waves[:, :3].T + 20 * waves[:, 3]).sum(axis=-1)
    radius = np.linalg.norm(points * [1.1, 0.95, 1.05], axis=-1)

    def fill_inside(distance):
        return expit(-distance / EDGE_WIDTH_MM)

    ventricle = fill_inside(np.linalg.norm(points - [4, 0, 0], axis=-1) - ventricle_mm)
    cranium = fill_inside(radius - 38)
    brain = fill_inside(radius - 30 - folds + thinning_mm) * (1 - ventricle) * cranium
    wm = np.minimum(fill_inside(radius - 20 - 3 * folds) * (1 - ventricle), brain)
    mask = cranium > 0.5
    fractions = {"gm": (brain - wm) * mask, "wm": wm * mask, "csf": (1 - brain) * mask}
    scalp = fill_inside(radius - 47) - fill_inside(radius - 42)
    rng = np.random.default_rng([seed, 1])
    image = 0.25 * cranium + 0.4 * brain + 0.35 * wm + scalp + 0.05
    image = transform(image) if transform else image
    image = image * np.exp(POINTS @ rng.normal(0, 5e-4, 3)) + rng.normal(0, 0.01, mask.shape)
    image = image.clip(1e-3) * rng.uniform(100, 1000) * (mask if stripped else 1)
    labels = (np.argmax(list(fractions.values()), axis=0) + 1) * mask
    structures = np.where(ventricle > 0.5, 4, np.array([0, 3, 2, 24])[labels])
    maps = {n: np.float32(v) for n, v in (fractions | {"preproc": image}).items()}
    maps |= {"dseg": np.uint8(labels), "structures": np.uint8(structures)}
    voxel_ml = SPACING_MM**3 / 1000
    volumes = {name.upper(): values.sum() * voxel_ml for name, values in fractions.items()}
    volumes["Brain"] = volumes["GM"] + volumes["WM"]
    volumes["Intracranial"] = None if stripped else mask.sum() * voxel_ml
    return Visit(
        {name: nb.Nifti1Image(values, AFFINE) for name, values in maps.items()},
        volumes,
        {"left_lateral_ventricle": ventricle.sum() * voxel_ml},
    )
