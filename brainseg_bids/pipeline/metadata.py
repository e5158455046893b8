"""The JSON record, ``facts``, that the stages extend and ``<src>_dseg.json`` stores."""

from collections.abc import Mapping
from typing import Any, TypedDict


class Metadata(TypedDict, total=False):
    """The keys that a stage may report in its ``facts`` output."""

    # Assumptions and certain repairs, one sentence each
    Notes: list[str]
    # Reasons to distrust the volumes, one sentence each. Any entry makes the verdict "check"
    Warnings: list[str]
    Contrast: str
    ContrastEnhanced: bool
    SidesKnown: bool
    # The head's right, anterior and superior directions in RAS coordinates, as columns
    HeadRotation: list[list[float]]
    # mm, in the input's axis order
    VoxelSize: list[float]
    # mm: the longest edge of the voxels from which the image may have been resampled
    EffectiveVoxelSize: float
    # Mean displacement in mm, by BIDS suffix
    ContrastMovement: dict[str, float]
    SelectedBands: list[str]
    Fit: dict[str, Any]
    # Fraction of the sampled voxels in which the fit and the prior choose different tissues
    PriorDisagreement: float
    # mL; None where unknown
    Volumes: dict[str, float | None]
    RegionVolumes: dict[str, float]
    # By Structure.key; None where the side is unknown
    StructureVolumes: dict[str, float | None]
    # The number of voxels that each of methods.EDITABLE_MAPS changed, if it was supplied
    Edits: dict[str, int]
    # A point of each lesion that an edit erased, in RAS mm
    ErasedLesions: list[list[float]]
    # mm²
    CutBrainArea: int
    Incomplete: bool
    # By name in qc.definitions.QUALITY_METRICS
    Quality: dict[str, float | None]


# Stage parameters and outputs that are not images, and the key under which each is stored in
# ``facts``. A Nipype graph therefore passes all of them through one connection.
METADATA_KEYS = {
    "is_stripped": "Stripped",
    "is_intracranial_mask": "MaskIsCranium",
    "is_edited_mask": "MaskIsEdit",
    "intensity_scale": "IntensityScale",
    "region_fractions": "RegionShares",
    "structure_fractions": "StructureFractions",
    "model_constants": "ModelConstants",
    "lesion_contrast": "LesionContrast",
    "sides_known": "SidesKnown",
    "voxel_size": "VoxelSize",
    "zeroed_area_mm2": "ZeroedBrainArea",
}
_CUMULATIVE_KEYS = ("Notes", "Warnings")


def merge_metadata(previous: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``previous`` with the keys of ``update``. Notes and warnings are appended."""
    cumulative = {key: [*previous.get(key, []), *update.get(key, [])] for key in _CUMULATIVE_KEYS}
    return {**previous, **update, **cumulative}
