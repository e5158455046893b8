"""The ``extract_features`` stage."""

from typing import NamedTuple

import numpy as np

from brainseg_bids.algorithms import selection
from brainseg_bids.algorithms.wavelets import list_bands
from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.pipeline import Metadata
from brainseg_bids.settings import Settings

_SELECTIONS = {
    "mrms": selection.select_by_mrms,
    "mutual-information": selection.select_by_mutual_information,
}
# Bands are chosen on every third voxel of each axis
_STRIDE = 3


class ExtractFeaturesOutputs(NamedTuple):
    features: Image
    facts: Metadata


def extract_features(
    corrected: Image, mask: Image, settings: Settings, threads: int, lesion: Image | None = None
) -> ExtractFeaturesOutputs:
    """Compute the features to cluster: intensities, or selected wavelet bands.

    Parameters
    ----------
    corrected
        The bias-corrected image on the grid of ``mask``.
    mask
        Brain mask on the working grid.
    settings
        The method's options.
    threads
        Number of threads.
    lesion
        Voxels to exclude from the fit, on the grid of ``mask``.
    """
    options, volume = settings.feature, np.ascontiguousarray(get_data(corrected))
    if options.features == "grey":
        return ExtractFeaturesOutputs(corrected, {})
    axes = 2 if options.wavelet_form == "slices" else 3
    bands = list_bands(options.levels, axes, every_approximation=options.bands == "all")
    if options.selection in _SELECTIONS:
        is_usable = get_data(mask) > (0 if lesion is None else get_data(lesion))
        lattice = is_usable[::_STRIDE, ::_STRIDE, ::_STRIDE]
        sampled = map_in_threads(
            lambda band: band.filter_volume(volume, options.wavelet, _STRIDE)[lattice],
            bands,
            threads,
        )
        bands = [bands[index] for index in _SELECTIONS[options.selection](np.stack(sampled))]
    features = np.empty((len(bands), *volume.shape), np.float32)

    def compute_band(index: int) -> None:
        features[index] = bands[index].filter_volume(volume, options.wavelet)

    map_in_threads(compute_band, range(len(bands)), threads)
    return ExtractFeaturesOutputs(
        Grid.from_image(corrected).make_image(features),
        {"SelectedBands": [band.name for band in bands]},
    )
