"""Traits that the interfaces share."""

from nipype.interfaces.base import BaseInterfaceInputSpec, File, traits

from brainseg_bids import __version__
from brainseg_bids.derivatives.maps import NATIVE_MAPS
from brainseg_bids.files import compute_sha256
from brainseg_bids.methods import CONTRASTS, DEFAULT_METHOD, METHODS
from brainseg_bids.settings import DEFAULT_CONTRAST, NETWORK_DIRECTORY, PRIMARY_CONTRASTS

# Nipype does not hash code, so without this an upgrade would reuse cached results
BUILD = " ".join(
    [__version__, *(compute_sha256(path)[:12] for path in sorted(NETWORK_DIRECTORY.glob("*.onnx")))]
)
SMRIPREP_NAMES = {"t1w_preproc": "preproc", "t1w_mask": "brain", "t1w_dseg": "dseg"}
_DESCRIPTIONS = {
    "t1w": "A T1-weighted head, with or without the skull.",
    **{name: f"A {suffix} image of the same head." for suffix, name in CONTRASTS.items()},
    "inv2": "The second inversion of an MP2RAGE scan.",
    "brain_mask": "A brain mask on the scan's grid.",
    "lesion_mask": "Voxels to exclude and report separately, on the scan's grid.",
    "parcels": "The Desikan-Killiany parcels, 1001 to 2035.",
    "thickness": "Cortical thickness in mm. Undefined if the scan does not allow it.",
    **{name: spec.description for name, spec in NATIVE_MAPS.items()},
}


def make_image_trait(name: str, *, mandatory: bool = False) -> File:
    return File(exists=True, mandatory=mandatory, desc=_DESCRIPTIONS.get(name, ""))


def make_facts_trait() -> traits.Dict:
    return traits.Dict(desc="The metadata so far. After the last stage it holds the volumes.")


class JobInputSpec(BaseInterfaceInputSpec):
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="Threads to use.")
    facts = traits.Dict(usedefault=True, desc="The facts of the stage before.")
    build = traits.Str(BUILD, usedefault=True, desc="Keeps an upgrade from reusing the cache.")


class MethodInputSpec(JobInputSpec):
    method = traits.Enum(DEFAULT_METHOD, list(METHODS), usedefault=True, desc="The method.")
    contrast = traits.Enum(
        DEFAULT_CONTRAST,
        list(PRIMARY_CONTRASTS),
        usedefault=True,
        desc="Contrast of the primary image, t1w.",
    )
    settings = traits.Dict(usedefault=True, desc="What --set takes, by name.")
    model = File(exists=True, desc="A tissue network to use in place of the shipped one.")
