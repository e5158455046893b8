"""Interfaces of the stages that produce the final maps and volumes."""

from typing import Any

from brainseg_bids.interfaces.specs import MethodInputSpec, make_image_trait
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec
from brainseg_bids.pipeline import PipelineError


class SplitRegionsInputSpec(MethodInputSpec):
    prior = make_image_trait("prior", mandatory=True)
    fractions = make_image_trait("fractions", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)
    lesion = make_image_trait("lesion")


class SplitRegionsOutputSpec(StageOutputSpec):
    best_regions = make_image_trait("best_regions")


class SplitRegions(StageInterface):
    """Divide each tissue among its regions, in proportion to the prior.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import FitSkewNormal
    >>> source = Node(FitSkewNormal(), "fit_skew_normal")
    >>> node = Node(SplitRegions(), "split_regions")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("fractions", "fractions"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['fit_skew_normal', 'split_regions']
    """

    stage_name = "split_regions"
    input_spec = SplitRegionsInputSpec
    output_spec = SplitRegionsOutputSpec


class CheckPlausibilityInputSpec(MethodInputSpec):
    conformed = make_image_trait("conformed", mandatory=True)
    fractions = make_image_trait("fractions", mandatory=True)
    field = make_image_trait("field", mandatory=True)
    prior = make_image_trait("prior")
    lesion = make_image_trait("lesion")


class CheckPlausibility(StageInterface):
    """Warn unless the result is a whole, normally formed brain that explains the image.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import FitSkewNormal
    >>> source = Node(FitSkewNormal(), "fit_skew_normal")
    >>> node = Node(CheckPlausibility(), "check_plausibility")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("fractions", "fractions"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['check_plausibility', 'fit_skew_normal']
    """

    stage_name = "check_plausibility"
    input_spec = CheckPlausibilityInputSpec
    output_spec = StageOutputSpec


class RestoreInputSpec(MethodInputSpec):
    native = make_image_trait("native", mandatory=True)
    fractions = make_image_trait("fractions", mandatory=True)
    unsure = make_image_trait("unsure", mandatory=True)
    field = make_image_trait("field", mandatory=True)
    best_regions = make_image_trait("best_regions")
    best_structures = make_image_trait("best_structures")
    wmh_fractions = make_image_trait("wmh_fractions")
    flair_channel = make_image_trait("flair_channel")
    brain_mask = make_image_trait("brain_mask")
    lesion_mask = make_image_trait("lesion_mask")


class EditableMapsOutputSpec(StageOutputSpec):
    brain = make_image_trait("brain")
    dseg = make_image_trait("dseg")
    gm = make_image_trait("gm")
    wm = make_image_trait("wm")
    csf = make_image_trait("csf")
    uncertain = make_image_trait("uncertain")
    regions = make_image_trait("regions")
    structures = make_image_trait("structures")
    wmh = make_image_trait("wmh")
    wmh_mask = make_image_trait("wmh_mask")


class RestoreOutputSpec(EditableMapsOutputSpec):
    preproc = make_image_trait("preproc")
    biasfield = make_image_trait("biasfield")
    aligned_flair = make_image_trait("aligned_flair")


class Restore(StageInterface):
    """Resample the results to the native grid.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import FitSkewNormal
    >>> source = Node(FitSkewNormal(), "fit_skew_normal")
    >>> node = Node(Restore(), "restore")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("fractions", "fractions"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['fit_skew_normal', 'restore']
    """

    stage_name = "restore"
    input_spec = RestoreInputSpec
    output_spec = RestoreOutputSpec


class ApplyEditsInputSpec(MethodInputSpec):
    preproc = make_image_trait("preproc", mandatory=True)
    dseg = make_image_trait("dseg", mandatory=True)
    gm = make_image_trait("gm", mandatory=True)
    wm = make_image_trait("wm", mandatory=True)
    csf = make_image_trait("csf", mandatory=True)
    uncertain = make_image_trait("uncertain", mandatory=True)
    fractions = make_image_trait("fractions", mandatory=True)
    prior = make_image_trait("prior")
    regions = make_image_trait("regions")
    structures = make_image_trait("structures")
    wmh = make_image_trait("wmh")
    best_regions = make_image_trait("best_regions")
    best_structures = make_image_trait("best_structures")
    brain_mask = make_image_trait("brain_mask")
    edited_structures = make_image_trait("edited_structures")
    edited_wmh = make_image_trait("edited_wmh")


class ApplyEditsOutputSpec(EditableMapsOutputSpec):
    fractions = make_image_trait("fractions")
    prior = make_image_trait("prior")


class ApplyEdits(StageInterface):
    """Apply the user's corrections to the maps of ``Restore``.

    Examples
    --------
    >>> ApplyEdits().stage.image_inputs[-3:]
    ('brain_mask', 'edited_structures', 'edited_wmh')
    """

    stage_name = "apply_edits"
    input_spec = ApplyEditsInputSpec
    output_spec = ApplyEditsOutputSpec


class MeasureVolumesInputSpec(MethodInputSpec):
    native = make_image_trait("native", mandatory=True)
    dseg = make_image_trait("dseg", mandatory=True)
    gm = make_image_trait("gm", mandatory=True)
    wm = make_image_trait("wm", mandatory=True)
    csf = make_image_trait("csf", mandatory=True)
    wmh = make_image_trait("wmh")


class MeasureVolumes(StageInterface):
    """Sum the tissue volumes, and detect a truncated brain.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Restore
    >>> source = Node(Restore(), "restore")
    >>> node = Node(MeasureVolumes(), "measure_volumes")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("dseg", "dseg"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['measure_volumes', 'restore']
    """

    stage_name = "measure_volumes"
    input_spec = MeasureVolumesInputSpec
    output_spec = StageOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        # Conform's metadata holds the warnings about the input, which must not be lost
        if "VoxelSize" not in self.inputs.facts:
            raise PipelineError(
                "stage measure_volumes needs the facts of conform; connect the facts input of "
                "every stage to the facts output of the stage before it"
            )
        return super()._run_interface(runtime)


class CheckQualityInputSpec(MethodInputSpec):
    dseg = make_image_trait("dseg", mandatory=True)
    preproc = make_image_trait("preproc", mandatory=True)
    biasfield = make_image_trait("biasfield", mandatory=True)
    gm = make_image_trait("gm", mandatory=True)
    wm = make_image_trait("wm", mandatory=True)
    uncertain = make_image_trait("uncertain", mandatory=True)
    wmh = make_image_trait("wmh")


class CheckQuality(StageInterface):
    """Add the quality metrics and their warnings to the ``facts`` of ``MeasureVolumes``.

    Examples
    --------
    >>> CheckQuality().stage.outputs
    ()
    """

    stage_name = "check_quality"
    input_spec = CheckQualityInputSpec
    output_spec = StageOutputSpec
