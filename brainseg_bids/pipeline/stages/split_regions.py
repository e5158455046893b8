"""The ``split_regions`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.image.grids import Image
from brainseg_bids.image.sampling import divide_among_channels, find_largest_channel
from brainseg_bids.labels import CLASS_COUNT, Region, Tissue
from brainseg_bids.parallel import map_in_threads, split_into_chunks
from brainseg_bids.pipeline.masker import Masker, select_regions

# Where a tissue's prior is 0, the adjacent regions' priors select its region
_ADJACENT_REGIONS = {
    Region.CEREBRAL_CORTEX: (Region.CEREBRAL_WM, Region.OUTER_CSF),
    Region.DEEP_GREY: (Region.VENTRICLES, Region.BRAINSTEM),
    Region.CEREBELLAR_GM: (Region.CEREBELLAR_WM,),
    Region.CEREBRAL_WM: (
        Region.CEREBRAL_CORTEX,
        Region.DEEP_GREY,
        Region.VENTRICLES,
        Region.OUTER_CSF,
    ),
    Region.CEREBELLAR_WM: (Region.CEREBELLAR_GM,),
    Region.VENTRICLES: (Region.DEEP_GREY,),
    Region.OUTER_CSF: tuple(
        r for r in Region if r.tissue is not Tissue.CSF and r is not Region.DEEP_GREY
    ),
}
_ADJACENCY_WEIGHTS = np.eye(len(Region), dtype=np.float32) + 1e-3 * np.array(
    [[other in _ADJACENT_REGIONS.get(region, ()) for other in Region] for region in Region],
    np.float32,
)
_REGION_INDICES = [
    [region - 1 for region in Region if region.tissue is tissue] for tissue in Tissue
]


class SplitRegionsOutputs(NamedTuple):
    """``best_regions`` holds, for each tissue, the region that it would be in each voxel."""

    best_regions: Image
    region_fractions: dict[str, float]


def split_regions(
    prior: Image, fractions: Image, mask: Image, threads: int, lesion: Image | None = None
) -> SplitRegionsOutputs:
    """Divide each tissue among its regions, in proportion to the prior.

    Parameters
    ----------
    prior
        Class probabilities from 0 to 255: background, then each ``Region``.
    fractions
        One channel per ``Tissue``, on the mask's grid.
    mask
        Brain mask on the working grid.
    threads
        Number of threads.
    lesion
        Voxels that belong to no region, on the mask's grid.
    """
    masker = Masker.from_mask(mask)
    channels, tissues = masker.flatten_image(prior), masker.flatten_image(fractions)
    if lesion is not None:
        tissues = tissues * (masker.flatten_image(lesion) == 0)
    labels = np.zeros(tissues.shape, np.uint8)

    def label_chunk(chunk: slice) -> np.ndarray:
        voxels = masker.indices[chunk]
        probabilities = select_regions(channels[:CLASS_COUNT].take(voxels, axis=1))
        weights = _ADJACENCY_WEIGHTS @ probabilities.astype(np.float32) + 1e-9
        totals = np.zeros(len(Region))
        for row, indices in enumerate(_REGION_INDICES):
            tissue_weights = weights[indices]
            labels[row][voxels] = indices[0] + 1 + find_largest_channel(tissue_weights)
            totals[indices] = divide_among_channels(tissues[row][voxels], tissue_weights)
        return totals

    totals = np.sum(
        map_in_threads(label_chunk, split_into_chunks(len(masker.indices)), threads), axis=0
    )
    region_fractions = {
        r.label: totals[r - 1] / totals[_REGION_INDICES[r.tissue - 1]].sum() for r in Region
    }
    return SplitRegionsOutputs(
        masker.grid.make_image(labels.reshape(-1, *masker.grid.shape)),
        {label: float(value) for label, value in region_fractions.items()},
    )
