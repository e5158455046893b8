"""Each network's shape, and the size of its training steps."""

from dataclasses import dataclass

from brainseg_bids.networks.contract import SPECS, ModelSpec
from brainseg_bids.synthesis.patches import CENTER_PROBABILITIES


@dataclass(frozen=True)
class TrainingConfig:
    """A step holds ``batch_size`` new patches, and each patch is in ``repeat_count`` steps.

    Those are from label maps. A step also holds ``scan_batch_size`` patches of real scans.
    ``pair_percent`` of the steps are ``is_paired``: see ``training.pairs``.
    """

    spec: ModelSpec
    widths: tuple[int, ...]
    patch_size: int
    batch_size: int
    repeat_count: int = 1
    scan_batch_size: int = 3
    pair_percent: int = 0
    lesion_weight: float = 0
    make_equivariant: bool = False
    max_learning_rate: float = 3e-3
    center_probabilities: tuple[float, ...] = CENTER_PROBABILITIES
    is_paired: bool = False


CONFIGS = {
    "mask": TrainingConfig(SPECS["mask"], (16, 24, 48, 64), patch_size=48, batch_size=2),
    "tissue": TrainingConfig(
        SPECS["tissue"], (16, 32, 64, 96), patch_size=40, batch_size=3, pair_percent=40
    ),
    "parcels": TrainingConfig(
        SPECS["parcels"], (16, 32, 48, 64), patch_size=48, batch_size=2, pair_percent=40
    ),
}
