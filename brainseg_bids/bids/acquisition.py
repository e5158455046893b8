"""The scanner and protocol fields that a result copies from its raw image's sidecar."""

from collections.abc import Iterable, Mapping
from typing import Any

from brainseg_bids.files import compute_identifier

_SCANNER_FIELDS = ("Manufacturer", "ManufacturersModelName", "MagneticFieldStrength")
# A change of one between visits is flagged
_PROTOCOL_FIELDS = (
    *("RepetitionTime", "RepetitionTimeExcitation", "RepetitionTimePreparation", "EchoTime"),
    *("InversionTime", "FlipAngle", "ReceiveCoilName", "SoftwareVersions"),
    "NonlinearGradientCorrection",
)


def describe_acquisition(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Build ``Scanner`` and, if the raw ``metadata`` has any of its fields, ``Protocol``."""
    description = {"Scanner": _select_fields(metadata, _SCANNER_FIELDS)}
    protocol = _select_fields(metadata, _PROTOCOL_FIELDS)
    # A serial number identifies the site, so only its hash is stored
    if serial_number := metadata.get("DeviceSerialNumber"):
        protocol["DeviceHash"] = compute_identifier(serial_number)
    if protocol:
        description["Protocol"] = protocol
    return description


def _select_fields(metadata: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: metadata[key] for key in keys if metadata.get(key) is not None}
