"""The materials of a head: the parts that get an intensity of their own."""

from enum import IntEnum, auto

import numpy as np

from brainseg_bids.labels import Region


class Material(IntEnum):
    """The renderer compares values, so the order matters."""

    AIR = 0
    SKIN = auto()
    MUSCLE = auto()
    FAT = auto()
    BONE = auto()
    MARROW = auto()
    EYE = auto()
    MUCOSA = auto()
    ARTERY = auto()
    SINUS = auto()
    CORD = auto()
    SPINAL_CSF = auto()
    DURA = auto()
    # From here on, inside the dura
    CSF = auto()
    FALX = auto()
    VESSEL = auto()
    # From here on, inside the pia
    LATERAL_VENTRICLE = auto()
    INFERIOR_LATERAL_VENTRICLE = auto()
    THIRD_VENTRICLE = auto()
    FOURTH_VENTRICLE = auto()
    PLEXUS = auto()
    # The renderer moves the surfaces of these six
    CEREBRAL_CORTEX = auto()
    HIPPOCAMPUS = auto()
    AMYGDALA = auto()
    CEREBELLAR_GM = auto()
    CEREBRAL_WM = auto()
    CEREBELLAR_WM = auto()
    LESION = auto()
    CLAUSTRUM = auto()
    PERIVASCULAR_SPACE = auto()
    BRAINSTEM = auto()
    CAUDATE = auto()
    ACCUMBENS = auto()
    PUTAMEN = auto()
    THALAMUS = auto()
    PALLIDUM = auto()
    DIENCEPHALON = auto()


M = Material
VENTRICLES = [m for m in M if M.LATERAL_VENTRICLE <= m <= M.FOURTH_VENTRICLE]
_REGION_MATERIALS = {
    Region.CEREBRAL_CORTEX: [M.CEREBRAL_CORTEX, M.HIPPOCAMPUS, M.AMYGDALA],
    Region.DEEP_GREY: [m for m in M if m >= M.CAUDATE],
    Region.CEREBELLAR_GM: [M.CEREBELLAR_GM],
    # FreeSurfer and most tracing protocols count the claustrum as white matter
    Region.CEREBRAL_WM: [M.CEREBRAL_WM, M.LESION, M.CLAUSTRUM, M.PERIVASCULAR_SPACE],
    Region.CEREBELLAR_WM: [M.CEREBELLAR_WM],
    Region.BRAINSTEM: [M.BRAINSTEM],
    Region.VENTRICLES: [*VENTRICLES, M.PLEXUS],
    Region.OUTER_CSF: [M.CSF, M.FALX, M.VESSEL],
}
# The Region of each material, or 0 outside the dura
MATERIAL_REGIONS = np.array(
    [next((r for r, members in _REGION_MATERIALS.items() if m in members), 0) for m in M], np.uint8
)
MATERIAL_TISSUES = np.array([Region(r).tissue if r else 0 for r in MATERIAL_REGIONS], np.uint8)

# FreeSurfer's labels, left before right, and SimNIBS charm's from 500 up
MATERIAL_LABELS = {
    M.AIR: [0],
    M.SKIN: [511],
    M.MUSCLE: [507, 508],
    M.BONE: [515],
    M.MARROW: [516],
    M.EYE: [506],
    M.MUCOSA: [509],
    M.ARTERY: [502],
    M.SINUS: [514],
    M.CORD: [512, 530],
    M.CSF: [24],
    M.LATERAL_VENTRICLE: [4, 43, 72],
    M.INFERIOR_LATERAL_VENTRICLE: [5, 44],
    M.THIRD_VENTRICLE: [14],
    M.FOURTH_VENTRICLE: [15],
    M.PLEXUS: [31, 63, 136, 137, 163, 164],
    M.CEREBRAL_CORTEX: [3, 42],
    M.HIPPOCAMPUS: [17, 53],
    M.AMYGDALA: [18, 54],
    M.CEREBELLAR_GM: [8, 47],
    M.CEREBRAL_WM: [2, 41, 85, 251, 252, 253, 254, 255],
    M.CEREBELLAR_WM: [7, 46],
    M.LESION: [25, 57, 77],
    M.CLAUSTRUM: [138, 139],
    M.BRAINSTEM: [16],
    M.CAUDATE: [11, 50],
    M.ACCUMBENS: [26, 58],
    M.PUTAMEN: [12, 51, 30, 62],
    M.THALAMUS: [10, 49],
    M.PALLIDUM: [13, 52],
    M.DIENCEPHALON: [28, 60],
}
LEFT_CEREBRUM, RIGHT_CEREBRUM = [2, 3], [41, 42]
LEFT_LABELS = [2, 3, 4, 5, 7, 8, 10, 11, 12, 13, 17, 18, 26, 28]
RIGHT_LABELS = [41, 42, 43, 44, 46, 47, 49, 50, 51, 52, 53, 54, 58, 60]
