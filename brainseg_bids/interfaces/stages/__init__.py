"""One Nipype interface for each pipeline stage. Subclassing ``StageInterface`` registers it."""

from brainseg_bids.interfaces.stages import (  # noqa: F401
    anatomy,
    classification,
    masks,
    postprocessing,
    preprocessing,
)
from brainseg_bids.interfaces.stages.base import STAGE_INTERFACES, StageInterface


def get_stage_interface(stage_name: str) -> type[StageInterface]:
    """Return the interface class of a stage.

    Examples
    --------
    >>> get_stage_interface("fit_skew_normal").__name__
    'FitSkewNormal'
    """
    interfaces = {interface.stage_name: interface for interface in STAGE_INTERFACES.values()}
    return interfaces[stage_name]
