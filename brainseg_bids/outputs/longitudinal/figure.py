"""The aligned visits of one participant, drawn alike so that the report can flicker them."""

from collections.abc import Mapping

import numpy as np

from brainseg_bids.figures.scan import render_overview
from brainseg_bids.figures.slices import encode_image
from brainseg_bids.image.grids import Grid, get_data, make_image_like
from brainseg_bids.longitudinal import SubjectResult, Visit
from brainseg_bids.qc.arrays import ScanArrays
from brainseg_bids.registration.groupwise import transform_volume
from brainseg_bids.registration.volumes import Volume


def render_visits(
    result: SubjectResult, inputs: Mapping[str, Visit], sides_known: bool
) -> dict[str, bytes]:
    """Render the same three slices of each visit as a JPEG, without the face."""
    first_name, first = next(iter(result.visits.items()))
    dseg = inputs[first_name].maps["dseg"]
    brain = Volume((get_data(dseg) > 0).astype(np.float32), Grid.from_image(dseg))
    voxels = transform_volume(brain, first.transform, Grid.from_image(first.aligned)) > 0.5
    mask = make_image_like(voxels.view(np.uint8), first.aligned)
    # One mask gives every visit the same viewport. Without contours, no other map is read
    maps = dict.fromkeys(("dseg", "biasfield", "gm", "wm", "uncertain"), mask)
    figures = {}
    for name, visit in result.visits.items():
        arrays = ScanArrays.from_maps(
            maps | {"preproc": visit.aligned}, {"SidesKnown": sides_known}
        )
        figures[name] = encode_image(render_overview(arrays, contours=False), "jpeg", quality=90)
    return figures
