"""The coarse network's segmentation, and the search for an input in which it finds the brain."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import nibabel as nb
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, resample_oblique, resample_volume
from brainseg_bids.image.intensity import estimate_reference_intensity
from brainseg_bids.image.morphology import dilate_mask, fill_holes
from brainseg_bids.labels import MIN_BRAIN_VOLUME_ML, Region
from brainseg_bids.limits import format_exceeding
from brainseg_bids.networks.contract import COARSE_MM, SIZE_MULTIPLE
from brainseg_bids.networks.inference import Network
from brainseg_bids.pipeline.head_pose import (
    AXIS_ROTATIONS,
    estimate_rotation,
    get_directions,
    is_nearly_upright,
)

# The network predicts these confidently only in an upright head
_LANDMARKS = [Region.DEEP_GREY, Region.CEREBELLAR_GM, Region.CEREBELLAR_WM, Region.BRAINSTEM]
# At this confidence no other input is tried
_SUFFICIENT_CONFIDENCE = 0.56
# An upright head with thick slices reaches this
_BLURRED_CONFIDENCE = 0.52
_MIN_CONFIDENCE = 0.42
# Another input replaces the present one only if it raises the confidence by this much
_CONFIDENCE_MARGIN = 0.03
# Bright signal outside the head raises the reference intensity, and a large dim body lowers it
_INTENSITY_GAINS = (1, 2, 4, 0.5)
# Standard deviation over mean in a coarse voxel: over 0.5 in noise, and under 0.3 in the brain
_MAX_VARIATION = 0.4
# In coarse voxels, from the brain to beyond the scalp
_HEAD_MARGIN = 10
# Intersection over union
_MIN_OVERLAP = 0.85
# As a fraction of the reference intensity
_FOREGROUND = 0.25
# A whole cerebellum is about 0.09 of the cranium
_MIN_CEREBELLUM_FRACTION = 0.025
_MIN_WM_CONFIDENCE = 0.65
_CANDIDATE_COUNT = 3
_REFINEMENT_COUNT = 3


@dataclass(frozen=True)
class CoarseSegmentation:
    """The network's ``image`` and its result, on ``grid``.

    ``probabilities`` has shape (class, x, y, z), from 0 to 1, and ``brain`` is a boolean mask.
    """

    grid: Grid
    image: np.ndarray
    probabilities: np.ndarray
    brain: np.ndarray

    @classmethod
    def from_image(cls, image: np.ndarray, grid: Grid, network: Network) -> CoarseSegmentation:
        """Segment ``image``, in which typical tissue is near 1."""
        probabilities = network.predict_probabilities(image).classes / np.float32(255)
        return cls._from_probabilities(grid, image, probabilities)

    def symmetrize(self, network: Network) -> CoarseSegmentation:
        """Average with the mirror image's result, so that a mirrored scan gets a mirrored mask."""
        mirrored = network.predict_probabilities(self.image[::-1]).classes[:, ::-1]
        probabilities = (self.probabilities + mirrored / np.float32(255)) / 2
        return self._from_probabilities(self.grid, self.image, probabilities)

    @classmethod
    def _from_probabilities(
        cls, grid: Grid, image: np.ndarray, probabilities: np.ndarray
    ) -> CoarseSegmentation:
        components, _ = ndimage.label(probabilities[0] < 0.5)
        # Shoulders can give a larger component than the brain, but one without landmarks
        scores = np.bincount(
            components.ravel(), np.square(probabilities[_LANDMARKS]).sum(axis=0).ravel(), 2
        )
        return cls(grid, image, probabilities, fill_holes(components == 1 + scores[1:].argmax()))

    @cached_property
    def confidence(self) -> float:
        """The network's mean confidence in the landmarks, from 0 to 1; 0 without a brain."""
        if self.brain.sum() * self.grid.voxel_ml < MIN_BRAIN_VOLUME_ML:
            return 0.0
        probabilities = self.probabilities[_LANDMARKS][:, self.brain]
        return float(
            np.mean(np.square(probabilities).sum(axis=1) / (probabilities.sum(axis=1) + 1))
        )

    @cached_property
    def has_cerebellum(self) -> bool:
        """Whether the brain has more than a trace of a cerebellum."""
        volumes = self.probabilities[:, self.brain].sum(axis=1)
        cerebellum = volumes[Region.CEREBELLAR_GM] + volumes[Region.CEREBELLAR_WM]
        return bool(cerebellum > _MIN_CEREBELLUM_FRACTION * volumes.sum())

    @cached_property
    def has_cerebrum(self) -> bool:
        """Whether the network is confident of a plausible volume of cerebral WM."""
        wm = self.probabilities[Region.CEREBRAL_WM][self.brain]
        is_large = wm.sum() * self.grid.voxel_ml > MIN_BRAIN_VOLUME_ML
        return bool(is_large and wm @ wm > _MIN_WM_CONFIDENCE * wm.sum())

    @cached_property
    def rotation(self) -> np.ndarray:
        """The head's right, anterior and superior directions on ``grid``, as columns."""
        return estimate_rotation(self.probabilities * self.brain)

    def rotate(self, rotation: np.ndarray, network: Network) -> CoarseSegmentation:
        """Segment the image again, on the part of ``Grid.rotate`` that holds the foreground."""
        grid = self.grid.rotate(rotation)
        points = nb.affines.apply_affine(
            np.linalg.solve(grid.affine, self.grid.affine), np.argwhere(self.image >= _FOREGROUND)
        )
        start, stop = np.rint([points.min(axis=0) - 1, points.max(axis=0) + 2]).astype(int)
        grid = grid.crop(start, stop - (stop - start) % -SIZE_MULTIPLE)
        # The blur of linear interpolation would lower the confidence
        image = resample_oblique(self.image, self.grid, grid, order=2).clip(0)
        return self.from_image(image, grid, network)


def find_brain(voxels: np.ndarray, grid: Grid, network: Network) -> CoarseSegmentation:
    """Segment a head in any position, among bright noise or other parts of the body.

    Parameters
    ----------
    voxels
        Intensities of shape (x, y, z), on ``grid``.
    grid
        RAS, with voxels of about 1 mm.
    network
        The mask network.

    Returns
    -------
    CoarseSegmentation
        On a grid in which the head is nearly upright. That is parallel to ``grid`` if possible.

    Raises
    ------
    InputError
        If no brain is found.
    """
    coarse = grid.rescale(COARSE_MM, SIZE_MULTIPLE)
    image = resample_volume(voxels, grid, coarse)
    best = original = CoarseSegmentation.from_image(_normalize(image), coarse, network)
    if best.confidence < _SUFFICIENT_CONFIDENCE:
        mean_square = resample_volume(np.square(voxels / voxels.max()), grid, coarse)
        is_noise = mean_square > (1 + _MAX_VARIATION**2) * np.square(image / voxels.max())
        best = _search_intensities(best, ndimage.median_filter(is_noise, 3), network)
    is_upright = best.confidence >= _SUFFICIENT_CONFIDENCE
    # A gain saturates the tissues, so it is kept only if it finds another brain
    if original.confidence >= _MIN_CONFIDENCE and _is_same_brain(original, best):
        best = original
    source = best if is_upright else original
    if not is_upright and original.image.max() >= _FOREGROUND:
        best = _select_best(best, [_search_rotations(original, network)])
    if best.confidence < _MIN_CONFIDENCE:
        if original.has_cerebrum and not original.has_cerebellum:
            raise InputError(
                "the image shows a cerebrum but no cerebellum, which the field of view or skull "
                "stripping has removed; a whole brain is needed"
            )
        raise InputError(
            "no brain was found: the network's confidence in the cerebellum, brainstem and deep "
            f"nuclei is {format_exceeding(best.confidence, _MIN_CONFIDENCE, '.2f')} (minimum "
            f"{_MIN_CONFIDENCE}); an MR image of a whole human head is needed"
        )
    if best.grid is coarse and is_nearly_upright(best.rotation):
        return best

    rotation = np.linalg.solve(get_directions(coarse), get_directions(best.grid)) @ best.rotation
    # A permutation of the axes needs no interpolation
    nearest = max(AXIS_ROTATIONS, key=lambda matrix: np.trace(matrix.T @ rotation))
    upright_grid = coarse.rotate(nearest if is_nearly_upright(nearest.T @ rotation) else rotation)
    upright_grid = upright_grid.rescale(COARSE_MM, SIZE_MULTIPLE)
    upright = CoarseSegmentation.from_image(
        resample_oblique(source.image, coarse, upright_grid, order=3).clip(0),
        upright_grid,
        network,
    )
    # A damaged cerebellum gives a false rotation, which the network does not confirm
    return upright if upright.confidence > best.confidence - _CONFIDENCE_MARGIN else best


def _normalize(image: np.ndarray) -> np.ndarray:
    return image / (estimate_reference_intensity(image) or 1)


def _is_same_brain(first: CoarseSegmentation, second: CoarseSegmentation) -> bool:
    overlap = np.sum(first.brain & second.brain) / np.sum(first.brain | second.brain)
    return bool(overlap >= _MIN_OVERLAP)


def _select_best(
    present: CoarseSegmentation, candidates: list[CoarseSegmentation]
) -> CoarseSegmentation:
    best = max(candidates, key=lambda candidate: candidate.confidence)
    return best if best.confidence > present.confidence + _CONFIDENCE_MARGIN else present


def _search_intensities(
    start: CoarseSegmentation, is_noise: np.ndarray, network: Network
) -> CoarseSegmentation:
    """Try other intensity scales, with and without the noise, and then the head alone."""
    candidates = [
        CoarseSegmentation.from_image(np.float32(gain) * image, start.grid, network)
        for image in (start.image, _normalize(start.image * ~is_noise))
        for gain in _INTENSITY_GAINS
    ]
    best = _select_best(start, candidates)
    if best is start:
        return start
    head = _normalize(best.image * dilate_mask(best.brain, _HEAD_MARGIN))
    candidates = [best, CoarseSegmentation.from_image(head, start.grid, network)]
    return max(candidates, key=lambda candidate: candidate.confidence)


def _search_rotations(start: CoarseSegmentation, network: Network) -> CoarseSegmentation:
    """Try each permutation of the axes and, if none gives an upright brain, oblique rotations."""
    best = _refine_rotations(start, AXIS_ROTATIONS[1:], network)
    is_blurred_only = start.confidence >= _BLURRED_CONFIDENCE and is_nearly_upright(start.rotation)
    if best.confidence >= _SUFFICIENT_CONFIDENCE or is_blurred_only:
        return best
    # Any rotation is within 45° of one in the icosahedral group, but up to 63° from a permutation
    oblique = _refine_rotations(start, Rotation.create_group("I").as_matrix(), network)
    return _select_best(best, [oblique])


def _refine_rotations(
    start: CoarseSegmentation, rotations: Iterable[np.ndarray], network: Network
) -> CoarseSegmentation:
    """Try ``rotations``, and correct the best ones by the pose that they show."""
    candidates = [start]
    for rotation in rotations:
        candidates.append(start.rotate(rotation, network))
        candidates.sort(key=lambda candidate: -candidate.confidence)
        del candidates[_CANDIDATE_COUNT:]
    for candidate in list(candidates):
        for _ in range(_REFINEMENT_COUNT):
            if not candidate.confidence:
                break
            directions = get_directions(candidate.grid) @ candidate.rotation
            candidate = start.rotate(
                np.linalg.solve(get_directions(start.grid), directions), network
            )
            candidates.append(candidate)
    return max(candidates, key=lambda candidate: candidate.confidence)
