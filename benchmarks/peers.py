"""Label one T1w with another tool: deepbet's mask, ANTs' N4, then the tool's classifier.

Run this with the Python of an environment that has torch, deepbet, antspyx, nipy and dipy.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np


def run_atropos(image: Any, mask: Any) -> np.ndarray:
    import ants

    options = {"i": "Kmeans[3]", "m": "[0.1,1x1x1]", "c": "[5,0]", "r": 0}
    return ants.atropos(a=image, x=mask, **options)["segmentation"].numpy()


def run_nipy(image: Any, mask: Any) -> np.ndarray:
    from nipy.algorithms.segmentation import BrainT1Segmentation

    return BrainT1Segmentation(np.float64(image.numpy()), mask=mask.numpy() > 0, model="3k").label


def run_dipy(image: Any, mask: Any) -> np.ndarray:
    from dipy.segment.tissue import TissueClassifierHMRF

    _, labels, _ = TissueClassifierHMRF().classify(np.float64((image * mask).numpy()), 3, 0.1)
    return labels * mask.numpy()


# Each numbers its classes from dark to bright
CLASSIFIERS = {"atropos": run_atropos, "nipy": run_nipy, "dipy": run_dipy}


def compute_deepbet_mask(t1w: Path) -> np.ndarray:
    import deepbet

    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/mask.nii.gz"
        deepbet.run_bet([str(t1w)], mask_paths=[path], no_gpu=True, skip_broken=False)
        return nb.load(path).get_fdata() > 0.5


def main() -> None:
    import ants

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t1w", type=Path)
    parser.add_argument("directory", type=Path, help="gets PEER.nii.gz: 1 GM, 2 WM, 3 CSF")
    parser.add_argument("peers", nargs="+", choices=CLASSIFIERS)
    parser.add_argument("--stripped", action="store_true")
    arguments = parser.parse_args()

    image = ants.image_read(str(arguments.t1w))
    voxels = image.numpy()
    brain = voxels > 0 if arguments.stripped else compute_deepbet_mask(arguments.t1w)
    mask = image.new_image_like(np.float32(brain))
    # Bright vessels would otherwise capture a class
    capped = image.new_image_like(voxels.clip(max=np.percentile(voxels[brain], 99.5)))
    corrected = ants.n4_bias_field_correction(capped, mask=mask)
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for peer in arguments.peers:
        intensity_classes = CLASSIFIERS[peer](corrected, mask).astype(int)
        labels = np.choose(intensity_classes, np.uint8([0, 3, 1, 2]))
        result = nb.Nifti1Image(labels, nb.load(arguments.t1w).affine)
        nb.save(result, arguments.directory / f"{peer}.nii.gz")


if __name__ == "__main__":
    main()
