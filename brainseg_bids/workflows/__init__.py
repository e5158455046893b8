"""Nipype graphs."""

# Imported before Nipype, because it disables Nipype's online version check
import brainseg_bids.interfaces  # noqa: F401
from brainseg_bids.workflows.segmentation import init_brainseg_wf
from brainseg_bids.workflows.subject import init_single_subject_wf

__all__ = ["init_brainseg_wf", "init_single_subject_wf"]
