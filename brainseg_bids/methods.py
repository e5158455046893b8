"""The table of methods. ``segment()`` and the Nipype graph are both built from it.

A stage is listed here by its public name, and imported only when it runs.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainseg_bids.errors import UsageError
from brainseg_bids.settings import DEFAULT_CONTRAST, PRIMARY_CONTRASTS, Settings
from brainseg_bids.settings.fields import apply_changes, get_settable_fields


@dataclass(frozen=True)
class Method:
    """``stages`` run after the mask's stages, and read the ``groups`` of ``Settings``."""

    summary: str
    stages: tuple[str, ...]
    groups: tuple[str, ...] = ()
    multichannel: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)


# The inputs "run_2" and so on are averaged with "t1w" before the first stage
RUN_INPUT_PREFIX = "run_"
_PRIOR_STAGES = ("locate", "predict_prior")
_NETWORK_STAGES = {"mask": "locate", "tissue": "predict_prior"}
_ANATOMY_STAGES = ("split_regions", "assign_structures")
MASKS = {
    "network": (*_PRIOR_STAGES, "network_mask"),
    "morphology": ("morphology_mask",),
    "none": ("nonzero_mask",),
    "supplied": ("supplied_mask",),
}
MASK_CHOICES = get_settable_fields(Settings())["mask"][1]["choices"]
_MASK_GROUPS = {"morphology": ("stripping",)}
_CMEANS_STAGES = ("correct_bias", "extract_features", "cluster")


def _define_baseline(name: str, summary: str, *groups: str) -> Method:
    return Method(
        summary, _CMEANS_STAGES, ("feature", "cluster", *groups), defaults={"clustering": name}
    )


METHODS = {
    "skew-normal": Method(
        "skew-normal fuzzy c-means with a U-Net prior",
        (*_PRIOR_STAGES, "predict_lesions", "fit_skew_normal", *_ANATOMY_STAGES),
        groups=("fit",),
        multichannel=True,
    ),
    "rough-fuzzy": Method(
        "robust rough-fuzzy c-means on wavelet bands; uses no network",
        _CMEANS_STAGES,
        groups=("bias", "feature", "cluster", "robust", "fuzzy", "rough", "local"),
        defaults={
            "mask": "morphology",
            "bias_degree": 3,
            "features": "wavelets",
            "csf_ceiling": 0.4,
        },
    ),
    "unet": Method("the U-Net prior alone", (*_PRIOR_STAGES, "trust_prior", *_ANATOMY_STAGES)),
    "hcm": _define_baseline("hcm", "hard c-means"),
    "fcm": _define_baseline("fcm", "fuzzy c-means", "fuzzy"),
    "rfcm": _define_baseline("rfcm", "rough-fuzzy c-means", "fuzzy", "rough"),
    "lmklfcm": _define_baseline(
        "lmklfcm", "fuzzy c-means pulled to the local mean membership", "local"
    ),
    "flicm": _define_baseline("flicm", "fuzzy local information c-means", "fuzzy"),
    "mico": Method(
        "fuzzy c-means with a bias field",
        ("fit_mico",),
        groups=("bias", "fuzzy"),
        defaults={"bias_degree": 3, "fuzzifier": 1.5},
    ),
}
DEFAULT_METHOD = Settings().method


def stage_names(
    settings: Settings | str = DEFAULT_METHOD, supplied: Iterable[str] = ()
) -> list[str]:
    """List a method's stages in execution order.

    Parameters
    ----------
    settings
        A method's name, or the result of ``resolve_settings``.
    supplied
        The names of the ``OPTIONAL_INPUTS`` that are present.

    Returns
    -------
    list of str
        Names that are also those of the workflow's nodes.
    """
    if isinstance(settings, str):
        settings = resolve_settings(settings)
    supplied = frozenset(supplied)
    mask, method_stages = MASKS[settings.mask], METHODS[settings.method].stages
    if "brain_mask" in supplied:
        # With the prior, supplied_mask can tell an edit of the automatic mask from another mask
        mask = (*(name for name in _PRIOR_STAGES if name in method_stages), *MASKS["supplied"])
    names = [
        "conform",
        *mask,
        *(["align_contrasts"] if supplied & set(CONTRASTS.values()) else []),
        *(["place_lesion"] if "lesion_mask" in supplied else []),
        *method_stages,
        # A name's first occurrence counts, so plausibility is judged after any edits
        *(["restore", "apply_edits"] if supplied & EDITABLE_MAPS.keys() else []),
        "check_plausibility",
        "restore",
        "measure_volumes",
        "check_quality",
    ]
    if "flair" not in supplied:
        names = [name for name in names if name != "predict_lesions"]
    return list(dict.fromkeys(names))


def split_runs[Source](inputs: Mapping[str, Source]) -> tuple[dict[str, Source], list[Source]]:
    """Return the ``inputs`` that stages read, and the primary image with its further runs."""
    stage_inputs = {k: v for k, v in inputs.items() if not k.startswith(RUN_INPUT_PREFIX)}
    return stage_inputs, [inputs["t1w"], *(inputs[k] for k in inputs if k not in stage_inputs)]


def get_network_paths(settings: Settings, supplied: Iterable[str]) -> dict[str, Path]:
    """Return the model files that a run reads, by their names in the ``Recipe``."""
    stages = stage_names(settings, supplied)
    paths = {
        name: settings.get_network_path(name)
        for name, stage in _NETWORK_STAGES.items()
        if stage in stages
    }
    if "predict_lesions" in stages:
        paths["lesions"] = Settings(contrast="FLAIR").get_network_path("tissue")
    return paths


# The contrasts beside the T1w, by BIDS suffix
CONTRASTS = {"T2w": "t2w", "FLAIR": "flair", "PDw": "pdw"}
# Inputs that are always corrections of the automatic result. A brain mask may be one
EDIT_INPUTS = ("edited_structures", "edited_wmh")
EDITABLE_MAPS = {
    "brain_mask": "brain mask",
    "edited_structures": "structures",
    "edited_wmh": "WMH mask",
}
OPTIONAL_INPUTS = (*CONTRASTS.values(), "inv2", "brain_mask", "lesion_mask", *EDIT_INPUTS)


def describe_edits(voxel_counts: Mapping[str, int]) -> str:
    """Describe a result's ``Edits``, as "brain mask (20 voxels)". Return "" if there are none."""
    return ", ".join(
        f"{EDITABLE_MAPS[name]} ({count} voxel{'s' * (count > 1)})"
        for name, count in voxel_counts.items()
        if count
    )


def get_active_settings(settings: Settings) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return the value and description of each setting that the method reads, by name."""
    groups = (*_MASK_GROUPS.get(settings.mask, ()), *METHODS[settings.method].groups)
    records = [settings, *(getattr(settings, group) for group in groups)]
    return {
        name: entry for record in records for name, entry in get_settable_fields(record).items()
    }


def resolve_settings(
    method: str = DEFAULT_METHOD,
    changes: dict[str, Any] | None = None,
    model: str | os.PathLike[str] | None = None,
    supplied: frozenset[str] = frozenset(),
    *,
    contrast: str = DEFAULT_CONTRAST,
) -> Settings:
    """Apply the user's changes to a method's defaults, and validate the result.

    Parameters
    ----------
    method
        A key of ``METHODS``.
    changes
        Values by setting name, as ``--set`` takes them.
    model
        Path of a tissue network to use instead of the shipped one.
    supplied
        The names of the inputs that are present.
    contrast
        BIDS suffix of the primary image.

    Raises
    ------
    UsageError
        If a value is invalid, or the method cannot use an option or input.
    """
    if method not in METHODS:
        raise UsageError(f"no method is called {method!r}; choose from {', '.join(METHODS)}")
    if model and not os.path.isfile(model):
        raise UsageError("no such model file", model)
    if contrast not in PRIMARY_CONTRASTS:
        raise UsageError(f"contrast is {contrast!r}; choose from {', '.join(PRIMARY_CONTRASTS)}")
    settings = Settings(method, model=os.path.abspath(model) if model else "", contrast=contrast)
    settings = apply_changes(settings, METHODS[method].defaults | (changes or {}))
    active_settings = get_active_settings(settings)
    for name in changes or {}:
        if name not in active_settings:
            raise UsageError(
                f"{method} has no setting {name!r}; it has {', '.join(active_settings)}"
            )
    if contrast != DEFAULT_CONTRAST:
        _check_non_t1w_settings(settings, supplied)
    if settings.cluster.clusters > 3 and settings.mask != "none":
        raise UsageError("a fourth cluster is for the background, so it needs mask=none")
    if model and "predict_prior" not in stage_names(settings, supplied):
        raise UsageError(f"{method} uses no network with these settings, so it cannot use", model)
    if supplied & set(CONTRASTS.values()) and not METHODS[method].multichannel:
        raise UsageError(f"{method} uses the T1w alone, and cannot take further contrasts")
    if supplied & set(EDIT_INPUTS) and "assign_structures" not in METHODS[method].stages:
        raise UsageError(f"{method} gives no structures or lesions, so it cannot take their edits")
    return settings


def _check_non_t1w_settings(settings: Settings, supplied: frozenset[str]) -> None:
    """Without the network, tissues are named by their order of brightness in a T1w."""
    if "predict_prior" not in METHODS[settings.method].stages:
        option = settings.method
    elif settings.mask == "morphology":
        option = "mask=morphology"
    elif settings.fit.prior == "flat":
        option = "prior=flat"
    elif extra_inputs := sorted(supplied & {"inv2", *CONTRASTS.values()}):
        option = f"the input {extra_inputs[0]}"
    else:
        return
    raise UsageError(
        f"contrast is {settings.contrast}, but {option} needs a T1w as the primary image"
    )
