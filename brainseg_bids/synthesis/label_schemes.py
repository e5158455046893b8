"""The schemes by which label images number the tissues."""

import numpy as np

from brainseg_bids.errors import InputError
from brainseg_bids.image.grids import Grid
from brainseg_bids.image.label_maps import find_unique_labels, read_labels
from brainseg_bids.image.reading import Source, get_filename
from brainseg_bids.labels import LESION, Region, Tissue
from brainseg_bids.synthesis.materials import MATERIAL_LABELS, MATERIAL_TISSUES

_ASEG = {
    label: int(MATERIAL_TISSUES[material])
    for material, labels in MATERIAL_LABELS.items()
    for label in labels
}
# Hypointensities outside white matter, and the cortical parcels of aparc+aseg
_ASEG |= dict.fromkeys([80, *range(1000, 1036), *range(2000, 2036)], Tissue.GM)
LABEL_SCHEMES: dict[str, dict[int, int]] = {
    "bids": {int(label): label for label in (*Tissue, LESION)},
    "fast": {1: Tissue.CSF, 2: Tissue.GM, 3: Tissue.WM},
    "regions": {int(region): region.tissue for region in Region},
    "aseg": _ASEG,
}


def read_tissues(source: Source, label_scheme: str) -> tuple[np.ndarray, Grid]:
    """Read a label image in one of ``LABEL_SCHEMES``, and return BIDS's indices and its grid."""
    labels, grid = read_labels(source)
    tissues_by_label = {0: 0} | LABEL_SCHEMES[label_scheme]
    present = find_unique_labels(labels)
    if unknown := sorted(present.difference(tissues_by_label)):
        raise InputError(
            f"the label order {label_scheme!r} has no labels {unknown[:8]}; name the right one of "
            + ", ".join(LABEL_SCHEMES),
            get_filename(source),
        )
    lookup = np.zeros(max(tissues_by_label) + 1, np.uint8)
    lookup[list(tissues_by_label)] = list(tissues_by_label.values())
    if not {Tissue.GM, Tissue.WM} <= set(lookup[list(present)].tolist()):
        raise InputError(
            f"no GM or no WM in the label order {label_scheme!r}", get_filename(source)
        )
    return lookup[labels], grid
