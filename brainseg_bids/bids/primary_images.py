"""Selection of the images of a session that are segmented."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from brainseg_bids.bids.layout import BIDSFile
from brainseg_bids.image.grids import Grid, Image
from brainseg_bids.image.reading import open_image
from brainseg_bids.methods import CONTRASTS

T1W_SUFFIXES = ("T1w", "UNIT1")
# Sorts after every real voxel size
_UNKNOWN_VOXEL_SIZE = (math.inf,)


def get_contrast(image: BIDSFile) -> str:
    """Return the contrast of a primary image, which is T1w for a UNIT1."""
    return "T1w" if image.suffix in T1W_SUFFIXES else image.suffix


def select_t1w_images(images: Sequence[BIDSFile]) -> list[BIDSFile]:
    """Return the T1w images, and each UNIT1 image whose entities no T1w has."""
    t1w_images = [image for image in images if image.suffix == "T1w"]
    stems = {image.stem for image in t1w_images}
    return t1w_images + [
        image for image in images if image.suffix == "UNIT1" and image.stem not in stems
    ]


def select_best_contrast(
    images: Sequence[BIDSFile], has_result: Callable[[str, str], bool]
) -> list[BIDSFile]:
    """Return all images of the best contrast of a session that has no T1w.

    The contrast with the finest voxels wins: the longest edge decides, then the other two, each
    rounded to 0.1 mm. Ties go to T2w, then FLAIR, then PDw.

    Parameters
    ----------
    images : sequence of BIDSFile
        The session's T2w, FLAIR and PDw images.
    has_result : callable
        Whether a stem and contrast have a result. If a header is unreadable, as after
        ``datalad drop``, the contrast that has one is kept.
    """
    if len({image.suffix for image in images}) < 2:
        return list(images)
    voxel_sizes = {image: _read_voxel_size(image.path) for image in images}
    candidates = images
    if _UNKNOWN_VOXEL_SIZE in voxel_sizes.values():
        candidates = [image for image in images if has_result(image.stem, image.suffix)] or images
    priority = list(CONTRASTS)
    best = min(candidates, key=lambda image: (voxel_sizes[image], priority.index(image.suffix)))
    return [image for image in images if image.suffix == best.suffix]


def _read_voxel_size(path: Path) -> tuple[float, ...]:
    """Return the voxel's edges in mm, longest first."""
    try:
        edges = Grid.from_image(cast(Image, open_image(path))).spacing
    except Exception:
        # nibabel's errors have no common base. Segmenting the image reports the cause
        return _UNKNOWN_VOXEL_SIZE
    return tuple(sorted((round(float(edge), 1) for edge in edges), reverse=True))
