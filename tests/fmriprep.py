"""The one use of sMRIPrep's collector, which its release 0.21 renames and restructures."""

import brainseg_bids.interfaces  # noqa: F401

# isort: split
from smriprep.utils.bids import collect_derivatives

__all__ = ["collect_derivatives"]
