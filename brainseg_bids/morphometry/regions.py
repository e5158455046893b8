"""The cortical regions that are reported: parcels, lobes, hemispheres and the whole cortex."""

from typing import NamedTuple

from brainseg_bids.structures import PARCEL_NAMES, PARCEL_OFFSETS

# FreeSurfer's assignment, with the cingulate cortex and the insula as lobes of their own
LOBE_PARCELS = {
    "frontal": (
        "caudalmiddlefrontal", "frontalpole", "lateralorbitofrontal", "medialorbitofrontal",
        "paracentral", "parsopercularis", "parsorbitalis", "parstriangularis", "precentral",
        "rostralmiddlefrontal", "superiorfrontal",
    ),
    "parietal": (
        "inferiorparietal", "postcentral", "precuneus", "superiorparietal", "supramarginal",
    ),
    "temporal": (
        "bankssts", "entorhinal", "fusiform", "inferiortemporal", "middletemporal",
        "parahippocampal", "superiortemporal", "temporalpole", "transversetemporal",
    ),
    "occipital": ("cuneus", "lateraloccipital", "lingual", "pericalcarine"),
    "cingulate": (
        "caudalanteriorcingulate", "isthmuscingulate", "posteriorcingulate",
        "rostralanteriorcingulate",
    ),
    "insula": ("insula",),
}  # fmt: skip
# FreeSurfer's lookup table, by the keys of PARCEL_NAMES
_COLORS = {
    1: "#196428", 2: "#7d64a0", 3: "#641900", 5: "#dc1464", 6: "#dc140a", 7: "#b4dc8c",
    8: "#dc3cdc", 9: "#b42878", 10: "#8c148c", 11: "#141e8c", 12: "#234b32", 13: "#e18c8c",
    14: "#c8234b", 15: "#a06432", 16: "#14dc3c", 17: "#3cdc3c", 18: "#dcb48c", 19: "#146432",
    20: "#dc3c14", 21: "#78643c", 22: "#dc1414", 23: "#dcb4dc", 24: "#3c14dc", 25: "#a08cb4",
    26: "#50148c", 27: "#4b327d", 28: "#14dca0", 29: "#14b48c", 30: "#8cdcdc", 31: "#50a014",
    32: "#640064", 33: "#464646", 34: "#9696c8", 35: "#ffc020",
}  # fmt: skip


class CorticalRegion(NamedTuple):
    """One or more labels of ``desc-parcels_dseg``.

    Attributes
    ----------
    category
        The region without its side, such as "precentral", "frontal_lobe" or "cortex".
    side
        "left", "right", or "" for both.
    labels
        Its parcels.
    color
        A parcel's color; "" for other regions.
    """

    category: str
    side: str
    labels: tuple[int, ...]
    color: str = ""

    @property
    def key(self) -> str:
        """The name in sidecars and table columns, such as "left_precentral"."""
        return f"{self.side}_{self.category}" if self.side else self.category


PARCELS = tuple(
    CorticalRegion(name, side, (offset + index,), _COLORS[index])
    for side, offset in PARCEL_OFFSETS.items()
    for index, name in PARCEL_NAMES.items()
)


def _merge_parcels(category: str, side: str, names: tuple[str, ...] = ()) -> CorticalRegion:
    members = (p for p in PARCELS if side in (p.side, "") and (not names or p.category in names))
    return CorticalRegion(category, side, tuple(parcel.labels[0] for parcel in members))


LOBES = tuple(
    _merge_parcels(f"{lobe}_lobe", side, names)
    for side in PARCEL_OFFSETS
    for lobe, names in LOBE_PARCELS.items()
)
HEMISPHERES = tuple(_merge_parcels("cortex", side) for side in PARCEL_OFFSETS)
WHOLE_CORTEX = _merge_parcels("cortex", "")
CORTICAL_REGIONS = (WHOLE_CORTEX, *HEMISPHERES, *LOBES, *PARCELS)
