"""Write the label map that ``brainseg simulate`` draws by default. See docs/simulating.md."""

import nibabel as nb
import numpy as np

from brainseg_bids import segment
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.image.grids import resample_volume
from brainseg_bids.image.label_maps import read_labels
from brainseg_bids.synthesis.label_maps import add_skull
from brainseg_bids.synthesis.phantom import DEMO_ANATOMY

# The demo's brainstem reaches its lowest slice, and the added skull needs room below it
ADDED_SLICE_COUNT = 13


def main() -> None:
    labels, source_grid = read_labels(segment(DEMO_HEAD).maps["structures"])
    grid = source_grid.crop(np.array([0, 0, -ADDED_SLICE_COUNT]), np.array(source_grid.shape))
    labels = add_skull(resample_volume(labels, source_grid, grid, order=0))
    nb.save(grid.make_image(labels), DEMO_ANATOMY)


if __name__ == "__main__":
    main()
