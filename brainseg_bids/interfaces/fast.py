"""A drop-in for Nipype's interface to FSL's FAST."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any, ClassVar

import nibabel as nb
import numpy as np
from nipype.interfaces.base import traits
from nipype.interfaces.fsl import preprocess

from brainseg_bids import __version__
from brainseg_bids.derivatives.provenance import SOFTWARE
from brainseg_bids.errors import InputError, UsageError
from brainseg_bids.image.grids import get_data, make_image_like
from brainseg_bids.interfaces.specs import BUILD
from brainseg_bids.labels import Tissue
from brainseg_bids.methods import CONTRASTS, resolve_settings, stage_names
from brainseg_bids.pipeline import run_stages
from brainseg_bids.pipeline.masker import Masker
from brainseg_bids.settings import DEFAULT_CONTRAST, Settings

_LOGGER = logging.getLogger("nipype.interface")
_LOCALIZATION_STAGES = ("conform", "locate")
_IMAGE_TYPE_CONTRASTS = {1: "T1w", 2: "T2w", 3: "PDw"}
# What the classes' order and the output files are computed from
_KEPT_VALUES = (
    *("t1w", "native", "conformed", "contrasts", "mask", "fractions"),
    *("dseg", "gm", "wm", "csf", "preproc", "biasfield"),
)
# The smallest fraction at which mixeltype counts a voxel as pure
_MIN_PURE_FRACTION = 0.99


class FASTInputSpec(preprocess.FASTInputSpec):
    # As in sMRIPrep, whose settings include 0
    bias_iters = traits.Range(low=0, high=10, argstr="-I %d", desc="0 turns bias correction off")

    def get_hashval(self, hash_method: str | None = None) -> tuple[list[Any], str]:
        """Add the build to the hash, so that Nipype does not reuse FSL's cached results."""
        hashed, value = super().get_hashval(hash_method)
        return [*hashed, ("build", BUILD)], hashlib.sha256(f"{value}{BUILD}".encode()).hexdigest()


class FAST(preprocess.FAST):
    """The traits, file names and tissue order of ``nipype.interfaces.fsl.FAST``, without FSL."""

    input_spec = FASTInputSpec
    _references: ClassVar[list[Any]] = []

    @property
    def version(self) -> str:
        return f"{SOFTWARE} {__version__}"

    def _gen_fname(self, basename: str, cwd: str | None = None, **options: Any) -> str:
        # FSL writes into the directory of out_basename, which Nipype's file names drop
        if self.inputs.out_basename:
            cwd = os.path.dirname(os.path.abspath(basename))
        return super()._gen_fname(basename, cwd=cwd, **options)

    def _run_interface(self, runtime: Any, correct_return_codes: Any = None) -> Any:
        trait_values = self.inputs.get_traitsfree()
        _validate_inputs(trait_values)
        values = _segment_files(trait_values)
        for warning in values["facts"]["Warnings"]:
            _LOGGER.warning("%s: %s", values["t1w"], warning)
        volumes = _build_volumes(values, _order_tissues(values, trait_values))
        for name, paths in self._list_outputs().items():
            for path, voxels in zip(np.ravel(paths), volumes[name], strict=False) if paths else ():
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                nb.save(make_image_like(voxels, values["dseg"]), str(path))
        return runtime


def _validate_inputs(trait_values: dict[str, Any]) -> None:
    """Raise ``UsageError`` for the first setting that cannot be honored."""
    get, file_count, max_count = trait_values.get, len(trait_values["in_files"]), 1 + len(CONTRASTS)
    single_only = "is given for one image only, not for several"
    checks = [
        ("number_classes", get("number_classes", 3) != 3, "must be 3: CSF, GM and WM"),
        ("in_files", file_count > max_count, f"takes at most {max_count} images, not {file_count}"),
        ("other_priors", get("other_priors"), "cannot replace the network's prior"),
        ("manual_seg", get("manual_seg"), "cannot set the classes' intensities"),
        ("args", get("args"), "cannot be passed on, as FSL is not run"),
        ("output_type", get("output_type") == "GIFTI", "must be a kind of NIfTI"),
        ("output_biasfield", file_count > 1 and get("output_biasfield"), single_only),
        ("output_biascorrected", file_count > 1 and get("output_biascorrected"), single_only),
    ]
    for name, is_invalid, message in checks:
        if is_invalid:
            raise UsageError(f"FAST's setting {name} {message}")


def _localize_primary(paths: list[str], settings: Settings) -> dict[str, Any]:
    """Run the localization stages on each path, and return the values of the primary image."""
    candidates, errors = [], []
    for path in paths:
        try:
            candidates.append(
                run_stages(_LOCALIZATION_STAGES, {"t1w": path, "settings": settings, "threads": 1})
            )
        except InputError as error:
            errors.append(error)
    if candidates:
        return min(candidates, key=_compute_median_brain_intensity)
    if len(errors) == 1:
        raise errors[0]
    raise InputError(f"in_files holds no usable T1w: {'; '.join(map(str, errors))}")


def _compute_median_brain_intensity(values: dict[str, Any]) -> float:
    """Return the median relative to WM. It is lowest in a T1w, where WM is the brightest tissue."""
    return float(np.median(Masker.from_mask(values["coarse_mask"]).apply_mask(values["levelled"])))


def _segment_files(trait_values: dict[str, Any]) -> dict[str, Any]:
    """Run the default method on ``in_files``, and return the pipeline's values."""
    paths = list(trait_values["in_files"])
    has_no_bias = trait_values.get("no_bias") or trait_values.get("bias_iters") == 0
    # img_type describes the last file. Of several files, the primary one has to be a T1w
    contrast, candidates = _IMAGE_TYPE_CONTRASTS[trait_values.get("img_type", 1)], paths
    if len(paths) > 1 and contrast != DEFAULT_CONTRAST:
        contrast, candidates = DEFAULT_CONTRAST, paths[:-1]
    settings = resolve_settings(
        changes={"bias_degree": 0} if has_no_bias else {}, contrast=contrast
    )
    values = _localize_primary(candidates, settings)
    paths.remove(values["t1w"])
    # The fit treats all additional contrasts alike, so their names do not matter
    inputs: dict[str, Any] = dict(zip(CONTRASTS.values(), paths, strict=False))
    # FAST labels every voxel above 0, which is correct only for a stripped brain
    if values["facts"]["Stripped"]:
        native = values["native"]
        inputs["brain_mask"] = make_image_like((get_data(native) > 0).view(np.uint8), native)
    # No file is known to be a FLAIR, and FAST has no structures
    skipped = (*_LOCALIZATION_STAGES, "predict_lesions", "assign_structures")
    remaining = [name for name in stage_names(settings, inputs) if name not in skipped]
    return run_stages(remaining, values | inputs, keep=_KEPT_VALUES)


def _order_tissues(values: dict[str, Any], trait_values: dict[str, Any]) -> list[Tissue]:
    """Sort the tissues as FSL does: by intensity in the last file, reversed for type 2."""
    is_primary_last = values["t1w"] == trait_values["in_files"][-1]
    if is_primary_last and values["settings"].contrast == DEFAULT_CONTRAST:
        return [Tissue.CSF, Tissue.GM, Tissue.WM]
    masker = Masker.from_mask(values["mask"])
    intensities = masker.apply_mask(values["conformed" if is_primary_last else "contrasts"])[-1]
    labels = masker.apply_mask(values["fractions"]).argmax(axis=0) + 1
    return sorted(
        Tissue,
        key=lambda tissue: np.nanmean(intensities[labels == tissue]),
        reverse=trait_values.get("img_type") == 2,
    )


def _build_volumes(values: dict[str, Any], order: list[Tissue]) -> dict[str, Any]:
    """Return the arrays of each of FAST's output traits, with the classes in ``order``."""
    fractions = np.stack([get_data(values[tissue.name.lower()]) for tissue in order])
    lookup_table = np.zeros(len(Tissue) + 1, np.uint8)
    lookup_table[order] = range(1, len(order) + 1)
    labels = lookup_table[get_data(values["dseg"])]
    in_brain = labels > 0
    # Types 3, 4 and 5 are the mixtures without class 2, 1 and 0
    inside, mixel_types = fractions[:, in_brain], np.zeros_like(labels)
    is_pure = inside.max(axis=0) >= _MIN_PURE_FRACTION
    mixel_types[in_brain] = np.where(is_pure, labels[in_brain] - 1, 5 - inside.argmin(axis=0))
    return {
        "tissue_class_map": [labels],
        "tissue_class_files": [(labels == index).view(np.uint8) for index in (1, 2, 3)],
        "partial_volume_map": [labels],
        "partial_volume_files": fractions,
        "probability_maps": fractions,
        "mixeltype": [mixel_types],
        "restored_image": [
            np.where(in_brain, *map(get_data, (values["preproc"], values["native"])))
        ],
        "bias_field": [np.where(in_brain, get_data(values["biasfield"]), np.float32(1))],
    }
