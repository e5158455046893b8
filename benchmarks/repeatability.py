"""How far volumes move when the image changes but the brain does not, and when the brain does."""

from functools import partial

import nibabel as nb
import numpy as np
from atrophy import read_map, thin_gm
from cases import format_markdown_table
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainseg_bids import Segmentation, segment
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.labels import Region, Tissue
from brainseg_bids.synthesis.acquisition import add_rician_noise, sample_smooth_field

VOLUMES = ("GM", "WM", "Intracranial")
_PADDING_MM = 15


def rotate_scan(scan: nb.Nifti1Image, baseline: Segmentation) -> nb.Nifti1Image:
    """Rotate by 10° about an oblique axis, with cubic splines, in a padded field of view."""
    spacing = np.array(scan.header.get_zooms()[:3])
    padding = np.ceil(_PADDING_MM / spacing).astype(int)
    rotation = Rotation.from_rotvec(10 * np.ones(3) / np.sqrt(3), degrees=True).as_matrix()
    matrix = rotation * spacing / spacing[:, None]
    center = (np.array(scan.shape) - 1) / 2
    offset, shape = center - matrix @ (center + padding), scan.shape + 2 * padding
    voxels = ndimage.affine_transform(scan.get_fdata(dtype="f"), matrix, offset, shape).clip(0)
    imaged = np.asanyarray(scan.dataobj) > 0
    voxels *= ndimage.affine_transform(imaged, matrix, offset, shape, order=0)
    return nb.Nifti1Image(voxels, scan.affine)


def add_bias_field(scan: nb.Nifti1Image, baseline: Segmentation) -> nb.Nifti1Image:
    """Multiply by a field that ranges from 0.8 to 1.2 in the mask."""
    field = sample_smooth_field(np.random.default_rng(0), scan.shape, 3)
    inside = field[baseline.mask.get_fdata() > 0]
    field = (0.8 + 0.4 * (field - inside.min()) / np.ptp(inside)).clip(0.6, 1.4)
    return nb.Nifti1Image(scan.get_fdata(dtype="f") * field, scan.affine)


def add_noise(scan: nb.Nifti1Image, baseline: Segmentation) -> nb.Nifti1Image:
    """Add Rician noise of 3% of the WM intensity to the non-zero voxels."""
    voxels = scan.get_fdata(dtype="f")
    wm_intensity = np.median(voxels[baseline.dseg.get_fdata() == Tissue.WM])
    noisy = add_rician_noise(np.random.default_rng(0), voxels, 0.03 * float(wm_intensity))
    return nb.Nifti1Image(noisy * (voxels > 0), scan.affine)


def apply_gamma(gamma: float, scan: nb.Nifti1Image, baseline: Segmentation) -> nb.Nifti1Image:
    return nb.Nifti1Image(scan.get_fdata(dtype="f").clip(0) ** gamma, scan.affine)


def thin_cortex(loss: float, scan: nb.Nifti1Image, baseline: Segmentation) -> nb.Nifti1Image:
    """Replace the outer cortex by CSF, until the fraction ``loss`` of all GM is lost."""
    cortex = ndimage.binary_dilation(read_map(baseline, "regions") == Region.CEREBRAL_CORTEX)
    change = thin_gm(baseline, cortex, loss * read_map(baseline, "gm").sum(dtype=float))
    voxels = scan.get_fdata(dtype="f") + change * read_map(baseline, "biasfield")
    return nb.Nifti1Image(voxels.clip(0), scan.affine)


def format_change_table() -> str:
    """Format the change of the demo head's ``VOLUMES`` for each change of its image."""
    changes = {
        "rotation by 10°": rotate_scan,
        "40% bias field": add_bias_field,
        "3% more noise": add_noise,
        **{f"gamma {gamma}": partial(apply_gamma, gamma) for gamma in (0.7, 1.5)},
        "loss of 2% of GM": partial(thin_cortex, 0.02),
    }
    scan, rows = nb.load(DEMO_HEAD), []
    baseline = segment(scan)
    for name, change_scan in changes.items():
        result = segment(change_scan(scan, baseline))
        percents = (100 * (result.volumes[key] / baseline.volumes[key] - 1) for key in VOLUMES)
        rows.append([name, *percents, result.verdict])
    return format_markdown_table(["Change", *(f"{key}, %" for key in VOLUMES), "Verdict"], rows)
