"""The average of a scan's runs, as the input of its segmentation."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, get_data
from brainseg_bids.image.intensity_checks import check_intensities
from brainseg_bids.image.reading import open_image, read_volume
from brainseg_bids.image.repair import repair_intensities
from brainseg_bids.image.slice_checks import check_slices
from brainseg_bids.longitudinal import average_runs


def average_run_files(
    paths: Sequence[str | os.PathLike[str]], contrast: str
) -> tuple[SpatialImage, dict[str, Any]]:
    """Align and average the images at ``paths``, on the grid of the first.

    Returns
    -------
    image
        float32, with the first run's own header, so that the pipeline still finds its defects.
    metadata
        ``RunDisplacements`` in mm, in the order of ``paths``; ``Notes`` and ``Warnings``.

    Raises
    ------
    InputError
        If a run cannot be read, or does not show the same anatomy as the others.
    """
    runs, warnings = {}, []
    for index, path in enumerate(paths):
        image, header_report = read_volume(path)
        spacing, name = Grid.from_image(image).spacing, Path(path).name
        try:
            image, _ = repair_intensities(image)
            # Averaging would hide a defect of one run from the pipeline's own checks
            defects = [
                *(header_report.warnings if index else ()),
                *check_slices(get_data(image), spacing),
                *check_intensities(get_data(image), spacing, contrast),
            ]
        except InputError as error:
            raise error.with_path(path) from error
        runs[os.fspath(path)] = image
        warnings += [f"{name}: {text}" for text in defects]
    average, first = average_runs(runs), open_image(paths[0])
    result = type(first)(get_data(average.image), first.affine, first.header)
    result.set_data_dtype(np.float32)
    displacements = [round(mm, 2) for mm in average.displacements_mm.values()]
    note = (
        f"{len(paths)} runs were aligned and averaged. The head had moved by up to "
        f"{max(displacements):.1f} mm."
    )
    return result, {"RunDisplacements": displacements, "Notes": [note], "Warnings": warnings}
