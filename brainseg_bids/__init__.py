"""Brain tissue segmentation: GM, WM and CSF from MR heads."""

from importlib import import_module
from typing import TYPE_CHECKING

from brainseg_bids.errors import InputError
from brainseg_bids.version import __version__

if TYPE_CHECKING:
    from brainseg_bids.api import Segmentation, segment

__all__ = ["InputError", "Segmentation", "__version__", "segment"]


def __getattr__(name: str) -> object:
    # The scientific stack loads on first use, so that --help is instant
    if name in __all__:
        return getattr(import_module("brainseg_bids.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
