"""Run a model file with ONNX Runtime. ``training/export.py`` writes what this reads."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.networks.contract import ModelSpec
from brainseg_bids.networks.sessions import LOAD_ERRORS, load_sessions, run_part
from brainseg_bids.networks.tiles import Tile, split_tiles
from brainseg_bids.parallel import map_in_threads, split_into_chunks

# Slices and rows, at half and at full resolution. Winograd's transform takes 4 slices at a time.
# Larger tiles overflow the processor's cache, and smaller ones consist mostly of context
_HALF_TILE_SIZE, _FULL_TILE_SIZE = (12, 24), (8, 48)
# Each concurrent tile holds about 30 MB
_MAX_TILE_THREAD_COUNT = 8


class Prediction(NamedTuple):
    """Probabilities in 255ths, as uint8.

    ``classes`` is (class, x, y, z). ``structures`` is (channel, x / 2, y / 2, z / 2), or None if
    the model has no structure groups.
    """

    classes: np.ndarray
    structures: np.ndarray | None


class Network:
    """A loaded model file.

    Parameters
    ----------
    path
        An ONNX file from ``brainseg train``.
    name
        The expected ``ModelSpec.network``.
    thread_count
        Does not change the result.
    """

    def __init__(self, path: Path, name: str, thread_count: int) -> None:
        message = f"not a {name} network from `brainseg train`"
        self._thread_count = min(thread_count, _MAX_TILE_THREAD_COUNT)
        try:
            self._sessions = load_sessions(path, name, thread_count)
            metadata = self._sessions.tile.get_modelmeta().custom_metadata_map
            self.spec = ModelSpec.from_metadata(metadata)
        except (*LOAD_ERRORS, ValueError) as error:
            cause = error if isinstance(error, ValueError) else "it is no valid ONNX file"
            raise InputError(f"{message}: {cause}", path) from error
        if self.spec.network != name:
            raise InputError(f"{message}: it is a {self.spec.network} network", path)

    def predict_probabilities(
        self,
        image: np.ndarray,
        brain_center: np.ndarray | None = None,
        roi_mask: np.ndarray | None = None,
    ) -> Prediction:
        """Run the network tile by tile, in little memory.

        Parameters
        ----------
        image : (x, y, z) ndarray
            RAS, with white matter near 1 and sizes that are multiples of 8.
        brain_center : (3,) ndarray, optional
            In voxels. Required if the model has a position input.
        roi_mask : (x, y, z) ndarray of bool, optional
            Voxels outside it may get class 0 without being computed.
        """
        slices = np.empty((len(image), 1, *image.shape[1:]), np.float32)

        def transform_slab(slab: slice) -> None:
            slices[slab, 0] = self.spec.transform_intensity(image[slab])

        slabs = split_into_chunks(len(image), _FULL_TILE_SIZE[0])
        map_in_threads(transform_slab, slabs, self._thread_count)
        position = None
        if brain_center is not None:
            position = self.spec.compute_position(image.shape, brain_center).swapaxes(0, 1)
        features, structures = self._compute_features(slices, position)

        classes = np.zeros((len(self.spec.classes), *image.shape), np.uint8)
        classes[0] = 255

        def classify_tile(tile: Tile) -> None:
            inputs = tile.read_context(features, 0.5), tile.read_context(slices)
            tile.write_target(classes.swapaxes(0, 1), self._run_tile("finish", tile, *inputs))

        tiles = split_tiles(image.shape, _FULL_TILE_SIZE, roi_mask)
        map_in_threads(classify_tile, tiles, self._thread_count)
        return Prediction(classes, structures)

    def _compute_features(
        self, slices: np.ndarray, position: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the decoder's features and the structure probabilities, at half resolution."""
        shape = tuple(size // 2 for size in slices[:, 0].shape)
        tiles = split_tiles(shape, _HALF_TILE_SIZE)
        # The model does not state its channel count, which the smallest input shows
        sample = run_part(self._sessions.tile, "descend", slices[:8, :, :2, :2], span=(0, 4))
        skip = np.empty((shape[0], sample.shape[1], *shape[1:]), np.float32)

        def encode_tile(tile: Tile) -> None:
            tile.write_target(skip, self._run_tile("descend", tile, tile.read_context(slices, 2)))

        map_in_threads(encode_tile, tiles, self._thread_count)
        quarter = run_part(self._sessions.core, "core", skip, position)
        features = np.empty_like(skip)
        structures = np.empty((sum(self.spec.group_sizes), *shape), np.uint8)

        def decode_tile(tile: Tile) -> None:
            inputs = tile.read_context(quarter, 0.5), tile.read_context(skip)
            tile.write_target(features, decoded := self._run_tile("ascend", tile, *inputs))
            if structures.size:
                probabilities = run_part(self._sessions.tile, "structures", decoded)
                tile.write_target(structures.swapaxes(0, 1), probabilities)

        map_in_threads(decode_tile, tiles, self._thread_count)
        return features, structures if structures.size else None

    def _run_tile(
        self, part: str, tile: Tile, features: np.ndarray, skip_features: np.ndarray | None = None
    ) -> np.ndarray:
        """Run ``part`` on the context of ``tile``, and return the output on its target."""
        x, y, z = (
            slice(target.start - context.start, target.stop - context.start)
            for context, target in zip(*tile, strict=True)
        )
        output = run_part(self._sessions.tile, part, features, skip_features, (x.start, x.stop))
        return output[:, :, y, z]
