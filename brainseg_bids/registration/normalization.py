"""Spatial normalization: one scan's maps in one template's space."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid, Image, get_data, make_image_like
from brainseg_bids.image.morphology import dilate_mask, find_bounding_box, make_slices
from brainseg_bids.image.reading import read_mask, read_volume
from brainseg_bids.labels import LESION, Tissue
from brainseg_bids.limits import MIN_JACOBIAN, MIN_TEMPLATE_CORRELATION, format_exceeding
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.registration import REGISTRATION_VERSION
from brainseg_bids.registration.nonlinear import Registration, generate_registrations
from brainseg_bids.registration.templates import Template
from brainseg_bids.registration.transforms import SampledTransform, write_transform
from brainseg_bids.registration.volumes import Volume

_TISSUES = [tissue.name.lower() for tissue in Tissue]
_MODULATED_TISSUES = ("gm", "wm")
_RIM_MM = 8
# In units of the median intensity of GM. It limits the influence of vessels.
_MAX_GM_INTENSITY = 2


class NormalizationResult(NamedTuple):
    """The result of `normalize_to_template`.

    Attributes
    ----------
    maps : dict
        The images by ``res`` label, then by map name.
    forward, reverse : Path
        The ITK transform files that resample the scan on the template, and the converse.
    metadata : dict
        The quality measures, by sidecar key.
    overlay : tuple of image
        The scan's warped brain and the template's brain.
    """

    maps: dict[str, dict[str, Image]]
    forward: Path
    reverse: Path
    metadata: dict[str, Any]
    overlay: tuple[Image, Image]


def normalize_to_template(
    get_map_path: Callable[[str], Path], template: Template, directory: Path, thread_count: int
) -> NormalizationResult:
    """Register a native result to a template, and resample its maps.

    Parameters
    ----------
    get_map_path : callable
        Returns the path of the native map "preproc", "dseg", "gm", "wm" or "csf".
    template : Template
    directory : Path
        Where the two transform files are written.
    thread_count : int
        Does not change the result.

    Raises
    ------
    InputError
        If the warp folds, or correlates poorly with the template.
    """
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count)

    def read_map(name: str) -> tuple[str, Volume]:
        return name, Volume.from_image(read_volume(get_map_path(name))[0])

    native = dict(map_in_threads(read_map, ("preproc", "dseg", *_TISSUES), thread_count))
    labels, grid = native.pop("dseg")
    native["lesion"] = Volume(labels == LESION, grid)
    head = read_volume(template.t1w)[0]
    space = Grid.from_image(head)
    target = Volume(get_data(head) * read_mask(template.mask, space)[0], space)
    # The order of summation in a threaded BLAS depends on its thread count.
    with threadpool_limits(1):
        (forward, reverse), sampled, metadata = _register_brain(
            native, labels, target, template.label, thread_count
        )
        maps = {}
        for label, path in template.grids.items():
            if path == template.t1w:
                maps[label] = _warp_maps(native, sampled, head, thread_count)
            else:
                reference = read_volume(path)[0]
                transform = SampledTransform.from_transform(forward, Grid.from_image(reference))
                maps[label] = _warp_maps(native, transform, reference, thread_count)
        brain = sampled.warp_volume(Volume(native["preproc"].voxels * (labels > 0), grid))
    metadata["VolumeKept"] = {
        name.upper(): round(
            min(Volume.from_image(m[f"modulated_{name}"]).integrate_ml() for m in maps.values())
            / native[name].integrate_ml(),
            4,
        )
        for name in _MODULATED_TISSUES
    }
    metadata["RegistrationVersion"] = REGISTRATION_VERSION
    paths = directory / "forward.h5", directory / "reverse.h5"
    write_transform(forward, paths[0])
    write_transform(reverse, paths[1])
    overlay = make_image_like(brain, head), make_image_like(target.voxels, head)
    return NormalizationResult(maps, *paths, metadata, overlay)


def _register_brain(
    native: Mapping[str, Volume],
    labels: np.ndarray,
    target: Volume,
    template_label: str,
    thread_count: int,
) -> tuple[Registration, SampledTransform, dict[str, Any]]:
    """Return the first registration that does not fold, its forward samples and its quality."""
    start, stop = find_bounding_box(labels > 0)
    box, slices = native["gm"].grid.crop(start, stop), make_slices(start, stop)
    gm, wm, image = (native[name].voxels[slices] for name in ("gm", "wm", "preproc"))
    # Intensity within GM separates the deep nuclei from the cortex, in any contrast.
    intensity = (image / np.median(image[labels[slices] == Tissue.GM])).clip(0, _MAX_GM_INTENSITY)
    channels = Volume(np.stack([gm, wm, gm * intensity], dtype=np.float32), box)
    prefix = f"the native maps were written, but the registration to {template_label}"
    weights = Volume(labels != LESION, native["gm"].grid)
    for registration in generate_registrations(channels, weights, target, thread_count):
        forward, reverse = (
            SampledTransform.from_transform(transform, target.grid)
            for transform in (registration.forward, registration.reverse.GetNthTransform(0))
        )
        jacobian, inverse = map_in_threads(
            SampledTransform.compute_jacobian_determinant, (forward, reverse), thread_count
        )
        if (min_jacobian := float(min(jacobian.min(), inverse.min()))) > MIN_JACOBIAN:
            break
    else:
        raise InputError(
            f"{prefix} folds: its smallest Jacobian is "
            f"{format_exceeding(min_jacobian, MIN_JACOBIAN, '.2f')}, and the limit is "
            f"{MIN_JACOBIAN}"
        )
    correlation = _correlate_interior(channels, weights, forward, target, thread_count)
    if not correlation >= MIN_TEMPLATE_CORRELATION:
        raise InputError(
            f"{prefix} is too poor to use: its correlation is "
            f"{format_exceeding(correlation, MIN_TEMPLATE_CORRELATION, '.2f')}, and the limit is "
            f"{MIN_TEMPLATE_CORRELATION}"
        )
    in_brain = jacobian[target.voxels > 0]
    measures = {
        "Correlation": correlation,
        "SmallestJacobian": min_jacobian,
        "LargestJacobian": in_brain.max(),
        "LogJacobianSD": np.log(in_brain).std(dtype=float),
    }
    return registration, forward, {key: round(float(v), 4) for key, v in measures.items()}


def _correlate_interior(
    channels: Volume, weights: Volume, forward: SampledTransform, target: Volume, thread_count: int
) -> float:
    """Return the multiple correlation of the template with the warped channels."""
    # At the rim both images fall to 0, so that even a failed registration would correlate.
    region = ~dilate_mask(target.voxels <= 0, int(np.ceil(_RIM_MM / target.grid.spacing.min())))
    volumes = [weights, *(Volume(c, channels.grid) for c in channels.voxels)]
    coverage, *warped = map_in_threads(forward.warp_volume, volumes, thread_count)
    region &= coverage > 0.5
    design = np.column_stack([*(voxels[region] for voxels in warped), np.ones(region.sum())])
    expected = target.voxels[region]
    return float(np.corrcoef(design @ np.linalg.lstsq(design, expected)[0], expected)[0, 1])


def _warp_maps(
    native: Mapping[str, Volume], forward: SampledTransform, reference: Image, thread_count: int
) -> dict[str, Image]:
    volumes = map_in_threads(forward.warp_volume, native.values(), thread_count)
    warped = dict(zip(native, volumes, strict=True))
    classes = np.stack([warped[name] for name in [*_TISSUES, "lesion"]])
    brain_mask = classes.sum(axis=0) >= 0.5
    labels = np.array([*Tissue, LESION], np.uint8)[classes.argmax(axis=0)] * brain_mask
    tissue_mask = brain_mask & (labels != LESION)
    fractions = classes[:-1] * tissue_mask / np.maximum(classes[:-1].sum(axis=0), 1e-6)
    jacobian = forward.compute_jacobian_determinant()
    voxels = {
        "preproc": warped["preproc"],
        "brain": brain_mask.view(np.uint8),
        "dseg": labels,
        **dict(zip(_TISSUES, fractions, strict=True)),
        **{f"modulated_{name}": warped[name] * jacobian for name in _MODULATED_TISSUES},
    }
    return {name: make_image_like(values, reference) for name, values in voxels.items()}
