"""Interfaces of the stages that compute the brain mask."""

from nipype.interfaces.base import File

from brainseg_bids.interfaces.specs import MethodInputSpec
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec


class NetworkMaskInputSpec(MethodInputSpec):
    prior = File(
        exists=True,
        mandatory=True,
        desc="Class probabilities from 0 to 255: background, then each region.",
    )
    coarse_mask = File(
        exists=True, mandatory=True, desc="Brain mask predicted by the coarse network."
    )
    levelled = File(
        exists=True,
        mandatory=True,
        desc="The T1w cropped to the brain, bias-corrected, with WM near 1.",
    )


class NetworkMaskOutputSpec(StageOutputSpec):
    mask = File(exists=True, desc="Brain mask on the working grid.")


class NetworkMask(StageInterface):
    """Compute the brain mask from the tissue network's probabilities.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import PredictPrior
    >>> source = Node(PredictPrior(), "predict_prior")
    >>> node = Node(NetworkMask(), "network_mask")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("prior", "prior"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['network_mask', 'predict_prior']
    """

    stage_name = "network_mask"
    input_spec = NetworkMaskInputSpec
    output_spec = NetworkMaskOutputSpec


class MorphologyMaskInputSpec(MethodInputSpec):
    native = File(
        exists=True, mandatory=True, desc="The T1w on its native grid, as finite float32."
    )
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )


class MorphologyMaskOutputSpec(StageOutputSpec):
    mask = File(exists=True, desc="Brain mask on the working grid.")


class MorphologyMask(StageInterface):
    """Compute the brain mask by thresholding and morphology.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Conform
    >>> source = Node(Conform(), "conform")
    >>> node = Node(MorphologyMask(), "morphology_mask")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("conformed", "conformed"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['conform', 'morphology_mask']
    """

    stage_name = "morphology_mask"
    input_spec = MorphologyMaskInputSpec
    output_spec = MorphologyMaskOutputSpec


class NonzeroMaskInputSpec(MethodInputSpec):
    native = File(
        exists=True, mandatory=True, desc="The T1w on its native grid, as finite float32."
    )
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )


class NonzeroMaskOutputSpec(StageOutputSpec):
    mask = File(exists=True, desc="Brain mask on the working grid.")


class NonzeroMask(StageInterface):
    """Use the nonzero voxels as the brain mask.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Conform
    >>> source = Node(Conform(), "conform")
    >>> node = Node(NonzeroMask(), "nonzero_mask")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("native", "native"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['conform', 'nonzero_mask']
    """

    stage_name = "nonzero_mask"
    input_spec = NonzeroMaskInputSpec
    output_spec = NonzeroMaskOutputSpec


class SuppliedMaskInputSpec(MethodInputSpec):
    brain_mask = File(
        exists=True, mandatory=True, desc="User-supplied brain mask on the native grid."
    )
    native = File(
        exists=True, mandatory=True, desc="The T1w on its native grid, as finite float32."
    )
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )


class SuppliedMaskOutputSpec(StageOutputSpec):
    mask = File(exists=True, desc="Brain mask on the working grid.")


class SuppliedMask(StageInterface):
    """Load a user-supplied brain mask onto the working grid.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Conform
    >>> source = Node(Conform(), "conform")
    >>> node = Node(SuppliedMask(), "supplied_mask")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("native", "native"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['conform', 'supplied_mask']
    """

    stage_name = "supplied_mask"
    input_spec = SuppliedMaskInputSpec
    output_spec = SuppliedMaskOutputSpec
