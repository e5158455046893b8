"""Interfaces of the stages that produce the final maps and volumes."""

from typing import Any

from nipype.interfaces.base import File

from brainseg_bids.interfaces.specs import MethodInputSpec, make_image_trait
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec
from brainseg_bids.pipeline import PipelineError


class SplitRegionsInputSpec(MethodInputSpec):
    prior = File(
        exists=True,
        mandatory=True,
        desc="Class probabilities from 0 to 255: background, then each region.",
    )
    fractions = File(
        exists=True, mandatory=True, desc="GM, WM and CSF volume fractions on the mask's grid."
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    lesion = File(exists=True, desc="Voxels that belong to no region, on the mask's grid.")


class SplitRegionsOutputSpec(StageOutputSpec):
    best_regions = File(
        exists=True, desc="Most probable region label of each tissue in each voxel."
    )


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
    conformed = File(exists=True, mandatory=True, desc="The T1w on the working grid.")
    fractions = File(
        exists=True, mandatory=True, desc="GM, WM and CSF volume fractions on the mask's grid."
    )
    field = File(exists=True, mandatory=True, desc="Low-resolution bias field over the whole head.")
    prior = File(
        exists=True, desc="Class probabilities from 0 to 255: background, then each region."
    )
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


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
    native = File(
        exists=True, mandatory=True, desc="The T1w on its native grid, as finite float32."
    )
    fractions = File(
        exists=True, mandatory=True, desc="GM, WM and CSF volume fractions on the mask's grid."
    )
    unsure = File(
        exists=True, mandatory=True, desc="Mask of the voxels whose tissue class is uncertain."
    )
    field = File(exists=True, mandatory=True, desc="Low-resolution bias field over the whole head.")
    best_regions = File(
        exists=True, desc="Most probable region label of each tissue in each voxel."
    )
    best_structures = File(
        exists=True, desc="Most probable structure label of each tissue in each voxel."
    )
    wmh_fractions = File(exists=True, desc="White matter lesion fractions on the mask's grid.")
    flair_channel = File(exists=True, desc="The aligned FLAIR on the mask's grid.")
    brain_mask = File(exists=True, desc="User-supplied brain mask on the native grid.")
    lesion_mask = File(exists=True, desc="User-supplied lesion mask on the native grid.")


class RestoreOutputSpec(StageOutputSpec):
    preproc = File(exists=True, desc="The whole image, divided by its bias field.")
    biasfield = File(exists=True, desc="The bias field: input = preproc x field.")
    brain = File(exists=True, desc="Gray matter, white matter and the CSF inside the dura.")
    dseg = File(exists=True, desc="The tissue with the largest fraction: 1 GM, 2 WM, 3 CSF.")
    gm = File(exists=True, desc="The fraction of each voxel that is gray matter.")
    wm = File(exists=True, desc="The fraction of each voxel that is white matter.")
    csf = File(exists=True, desc="The fraction of each voxel that is cerebrospinal fluid.")
    uncertain = File(exists=True, desc="Voxels in which the method found no clear tissue.")
    regions = File(exists=True, desc="The tissues, divided into finer regions.")
    structures = File(exists=True, desc="Named structures, with FreeSurfer's aseg indices.")
    wmh = File(exists=True, desc="The fraction of each voxel that is a white matter lesion.")
    aligned_flair = File(exists=True, desc="The FLAIR, rigidly aligned with the primary image.")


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


class MeasureVolumesInputSpec(MethodInputSpec):
    native = File(
        exists=True, mandatory=True, desc="The T1w on its native grid, as finite float32."
    )
    dseg = File(
        exists=True, mandatory=True, desc="The tissue with the largest fraction: 1 GM, 2 WM, 3 CSF."
    )
    gm = File(exists=True, mandatory=True, desc="The fraction of each voxel that is gray matter.")
    wm = File(exists=True, mandatory=True, desc="The fraction of each voxel that is white matter.")
    csf = File(
        exists=True, mandatory=True, desc="The fraction of each voxel that is cerebrospinal fluid."
    )
    wmh = File(exists=True, desc="The fraction of each voxel that is a white matter lesion.")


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
