"""The stages of the methods, and the loop that runs them. See ``docs/architecture.md``."""

from brainseg_bids.pipeline.metadata import Metadata
from brainseg_bids.pipeline.runner import check_input_names, run_stages, validate_pipeline
from brainseg_bids.pipeline.stage import PipelineError, Stage

__all__ = [
    "Metadata",
    "PipelineError",
    "Stage",
    "check_input_names",
    "run_stages",
    "validate_pipeline",
]
