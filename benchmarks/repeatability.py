"""How far volumes move when the image changes but the brain does not, and when the brain does."""

import argparse
from pathlib import Path

import nibabel as nb
import numpy as np
from cases import format_markdown_table
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainseg_bids import Segmentation, segment
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.labels import Region, Tissue
from brainseg_bids.synthesis.acquisition import add_rician_noise, sample_smooth_field
from brainseg_bids.synthesis.phantom import Anatomy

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


def measure_repeatability(paths: list[Path]) -> str:
    changes, rows = {"rotated": rotate_scan, "biased": add_bias_field, "noisier": add_noise}, []
    for path in paths:
        scan = nb.load(path)
        baseline = segment(scan)
        rows.append([path.name.partition(".")[0]])
        for change in changes.values():
            after = segment(change(scan, baseline)).volumes
            ratios = [after[name] / ml for name in VOLUMES if (ml := baseline.volumes[name])]
            rows[-1].append(", ".join(f"{100 * (ratio - 1):+.1f}" for ratio in ratios))
    return format_markdown_table([f"% change of {', '.join(VOLUMES)}", *changes], rows)


def thin_cortex(anatomy: Anatomy, cortex: np.ndarray, loss: float) -> tuple[Anatomy, float]:
    """Convert the outer fraction ``loss`` of the cortex to CSF; also return the loss in mL."""
    gm, wm, csf = anatomy.fractions
    exposure = ndimage.gaussian_filter(1 - gm - wm, 0.6) * cortex
    lost = np.zeros_like(gm)
    target_loss = loss * gm[cortex].sum()
    for _ in range(8):
        lost = np.minimum(
            lost + exposure * (target_loss - lost.sum()) / exposure[lost < gm].sum(), gm
        )
    ideal = {}
    for name, image in anatomy.ideal.items():
        gm_intensity, csf_intensity = (np.median(image[pure == 1]) for pure in (gm, csf))
        ideal[name] = image + lost * (csf_intensity - gm_intensity)
    return Anatomy(anatomy.grid, ideal, np.stack([gm - lost, wm, csf + lost])), lost.sum() / 1000


def measure_sensitivity() -> str:
    regions = segment(DEMO_HEAD).regions
    anatomy = Anatomy.from_labels(regions)
    cortex = ndimage.binary_dilation(regions.get_fdata() == Region.CEREBRAL_CORTEX)

    def measure_gm_ml(head: Anatomy) -> float:
        return segment(head.simulate_scan(noise=3, bias=20).scans["T1w"]).volumes["GM"]

    before, rows = measure_gm_ml(anatomy), []
    for loss in 0.02, 0.05:
        thinner, lost_ml = thin_cortex(anatomy, cortex, loss)
        measured = before - measure_gm_ml(thinner)
        rows.append(
            [f"{loss:.0%}", f"{lost_ml:.1f}", f"{measured:.1f}", f"{measured / lost_ml:.0%}"]
        )
    return format_markdown_table(["Cortex lost", "True mL", "Measured mL", "Share"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", type=Path, nargs="*", help="T1w images that hold a whole brain")
    print(
        measure_repeatability([DEMO_HEAD, *parser.parse_args().heads]),
        measure_sensitivity(),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
