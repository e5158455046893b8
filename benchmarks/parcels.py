"""Two designs for the parcels, scored on a FreeSurfer label map that neither has seen.

    python benchmarks/parcels.py MAPS --held-back NAME [--designs network fusion]

MAPS is a directory of aparc+aseg or wmparc images. Both designs get the held-back map's own
tissues and cortex, so the score excludes the errors of segmentation. Fusion needs picsl-greedy.
"""

import argparse
import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.image.grids import Grid, get_data, resample_volume
from brainseg_bids.image.label_maps import read_labels
from brainseg_bids.image.morphology import find_bounding_box, make_slices
from brainseg_bids.morphometry.parcels import assign_parcels, remove_islands
from brainseg_bids.morphometry.regions import PARCELS, WHOLE_CORTEX
from brainseg_bids.networks.contract import PARCEL_GM_INTENSITY
from brainseg_bids.structures import PARCEL_NAMES, PARCEL_OFFSETS, STRUCTURES

MARGIN_MM = 8
# With hypointensities and the corpus callosum. The white matter parcels of wmparc start at 3000
WM_LABELS = (2, 41, 7, 46, 16, 77, 85, *range(251, 256))
WM_PARCEL_OFFSET = 3000
CSF_LABELS = (
    0,
    31,
    63,
    72,
    *(s.label for s in STRUCTURES if s.category.endswith(("ventricle", "csf"))),
)
# Of the Gaussian window in which an atlas's agreement with the target is measured
VOTE_SIGMA_MM = 3
MIN_VOTE_ERROR = 0.002


class Anatomy(NamedTuple):
    """One label map on an RAS grid around the brain. Each array has the shape (x, y, z)."""

    grid: Grid
    gm: np.ndarray
    wm: np.ndarray
    parcels: np.ndarray

    @property
    def image(self) -> np.ndarray:
        return np.float32(PARCEL_GM_INTENSITY) * self.gm + self.wm

    @property
    def offsets(self) -> np.ndarray:
        """Each cortical voxel's value of ``PARCEL_OFFSETS``."""
        return self.parcels // 1000 * 1000


def read_anatomy(path: Path) -> Anatomy:
    labels, source = read_labels(path)
    grid = source.to_canonical()
    labels = resample_volume(labels, source, grid, order=0)
    start, stop = find_bounding_box(labels > 0)
    start, stop = np.maximum(start - MARGIN_MM, 0), np.minimum(stop + MARGIN_MM, grid.shape)
    labels = labels[make_slices(start, stop)].astype(np.int16)
    is_destrieux = labels > 11000
    wm = np.isin(labels, WM_LABELS) | ((labels >= WM_PARCEL_OFFSET) & ~is_destrieux)
    gm = ~wm & ~np.isin(labels, CSF_LABELS)
    parcels = labels * np.isin(labels, WHOLE_CORTEX.labels)
    return Anatomy(grid.crop(start, stop), gm.astype(np.float32), wm.astype(np.float32), parcels)


def predict_with_network(target: Anatomy, _: Sequence[Anatomy]) -> np.ndarray:
    structures = np.uint8([0, 3, 42])[target.parcels // 1000]
    volumes = target.gm, target.wm, ndimage.binary_closing(target.image > 0, iterations=3)
    return get_data(assign_parcels(*map(target.grid.make_image, (*volumes, structures))))


def predict_with_fusion(target: Anatomy, atlases: Sequence[Anatomy]) -> np.ndarray:
    """Register each atlas, and let it vote with the weight of its local agreement."""
    cortex_mask = target.parcels > 0
    votes = np.zeros((np.count_nonzero(cortex_mask), max(PARCEL_NAMES) + 1))
    for atlas in atlases:
        image, parcels = register_atlas(atlas, target)
        error = ndimage.gaussian_filter((image - target.image) ** 2, VOTE_SIGMA_MM)[cortex_mask]
        nearest = ndimage.distance_transform_edt(
            parcels == 0, return_distances=False, return_indices=True
        )
        indices = parcels[tuple(nearest[:, cortex_mask])] % PARCEL_OFFSETS["left"]
        votes[np.arange(len(votes)), indices] += (error + MIN_VOTE_ERROR) ** -2
    parcels = target.offsets
    parcels[cortex_mask] += votes.argmax(axis=1).astype(np.int16)
    return remove_islands(parcels, target.offsets, target.grid.spacing)


def register_atlas(atlas: Anatomy, target: Anatomy) -> tuple[np.ndarray, np.ndarray]:
    """Return the atlas's image and parcels on the target's grid, by Greedy at 2 mm."""
    import SimpleITK as sitk
    from picsl_greedy import GreedyFloat3D

    from brainseg_bids.registration.itk import TO_LPS, get_itk_data, to_itk_image

    def convert_to_2mm(anatomy: Anatomy) -> sitk.Image:
        grid = anatomy.grid.rescale(2.0)
        return to_itk_image(resample_volume(anatomy.image, anatomy.grid, grid), grid)

    greedy = GreedyFloat3D()

    def run_greedy(options: str, **images: sitk.Image | None) -> None:
        command = f"-i fixed moving -m WNCC 2x2x2 {options} -threads 1 -seed 1 -V 0"
        greedy.execute(command, out=io.StringIO(), err=io.StringIO(), **images)

    pair = {"fixed": convert_to_2mm(target), "moving": convert_to_2mm(atlas)}
    run_greedy("-moments 1 -o centered", **pair, centered=None)
    run_greedy("-a -dof 12 -n 50x30x0 -ia centered -o affine", affine=None)
    run_greedy("-n 100x60x40 -s 1.732vox 0.707vox -wp 0 -it affine -o warp", warp=None)
    matrix = TO_LPS @ greedy["affine"] @ TO_LPS
    transform = sitk.CompositeTransform(
        [
            sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist()),
            sitk.DisplacementFieldTransform(sitk.Cast(greedy["warp"], sitk.sitkVectorFloat64)),
        ]
    )
    reference = to_itk_image(target.gm, target.grid)
    image, parcels = (
        get_itk_data(sitk.Resample(to_itk_image(voxels, atlas.grid), reference, transform, order))
        for voxels, order in (
            (atlas.image, sitk.sitkLinear),
            (atlas.parcels, sitk.sitkNearestNeighbor),
        )
    )
    return image, parcels.astype(np.int16)


def compute_dice(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the Dice coefficient of each of ``PARCELS``."""
    labels = list(WHOLE_CORTEX.labels)
    shared, first, second = (
        np.bincount(values.ravel(), minlength=max(labels) + 1)[labels]
        for values in (actual[actual == expected], actual, expected)
    )
    return 2 * shared / (first + second)


DESIGNS = {"network": predict_with_network, "fusion": predict_with_fusion}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path, help="a directory of FreeSurfer label maps")
    parser.add_argument("--held-back", required=True, help="the file name of the map to score on")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    arguments = parser.parse_args()
    target = read_anatomy(arguments.maps / arguments.held_back)
    paths = [*arguments.maps.glob("*.mgz"), *arguments.maps.glob("*.nii*")]
    others = (read_anatomy(path) for path in sorted(paths) if path.name != arguments.held_back)
    atlases = [anatomy for anatomy in others if anatomy.parcels.any()]
    print(f"{len(atlases)} other maps have Desikan-Killiany parcels\n")
    print("| Design | Mean Dice | Lowest | CPU seconds |\n|---|---|---|---|")
    for name in arguments.designs:
        start = time.process_time()
        parcels = DESIGNS[name](target, atlases)
        seconds, dice = time.process_time() - start, compute_dice(parcels, target.parcels)
        lowest = f"{dice.min():.2f} ({PARCELS[dice.argmin()].key})"
        print(f"| {name} | {dice.mean():.3f} | {lowest} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
