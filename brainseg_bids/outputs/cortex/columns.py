"""The stored parcel measurements of a study's scans, as columns."""

from collections.abc import Iterable

from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.morphometry.regions import CORTICAL_REGIONS, CorticalRegion
from brainseg_bids.outputs.cortex.files import MorphometryFiles
from brainseg_bids.outputs.measurements import Measurements
from brainseg_bids.qc.definitions import QualityMetric, format_title


def _describe_region(region: CorticalRegion) -> str:
    if len(region.labels) == 1:
        return f"label {region.labels[0]} of desc-parcels_dseg"
    if region.category == "cortex":
        return f"all {len(region.labels)} parcels"
    return f"labels {', '.join(map(str, region.labels))} of desc-parcels_dseg"


PARCEL_VOLUMES = {
    f"{region.key}_ml": QualityMetric(
        f"{format_title(region.key)} volume", f"The volume of {_describe_region(region)}.", "mL"
    )
    for region in CORTICAL_REGIONS
}
PARCEL_THICKNESS = {
    f"{region.key}_thickness_mm": QualityMetric(
        f"{format_title(region.key)} thickness",
        f"The area-weighted mean cortical thickness of {_describe_region(region)}.",
        "mm",
    )
    for region in CORTICAL_REGIONS
}
_PARCEL_INDICES = {name: index for index, name in enumerate(PARCEL_VOLUMES | PARCEL_THICKNESS)}


def read_parcel_measurements(scans: Iterable[ScanStatus]) -> dict[str, Measurements]:
    """Read the current output of ``--morphometry``, by the stem of each scan that has one."""
    result = {}
    for scan in scans:
        if scan.sidecar and (sidecar := MorphometryFiles(scan.files).file_set.read_sidecar()):
            keys = "ParcelVolumes", "ParcelThickness"
            values = [sidecar[key][region.key] for key in keys for region in CORTICAL_REGIONS]
            result[scan.stem] = Measurements.from_sidecar(scan, sidecar, _PARCEL_INDICES, values)
    return result
