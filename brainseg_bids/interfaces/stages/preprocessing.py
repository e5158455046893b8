"""Interfaces of the stages that prepare the inputs."""

from nipype.interfaces.base import File

from brainseg_bids.interfaces.specs import MethodInputSpec
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec


class ConformInputSpec(MethodInputSpec):
    t1w = File(
        exists=True, mandatory=True, desc="T1-weighted head image, with or without the skull."
    )
    inv2 = File(exists=True, desc="The second inversion of an MP2RAGE scan.")


class ConformOutputSpec(StageOutputSpec):
    native = File(exists=True, desc="The T1w on its native grid, as finite float32.")
    conformed = File(exists=True, desc="The T1w on the working grid: RAS, about 1 mm.")


class Conform(StageInterface):
    """Resample the T1w to the working grid: RAS, about 1 mm.

    Examples
    --------
    >>> from brainseg_bids.bids.demo import DEMO_HEAD
    >>> conform = Conform(t1w=DEMO_HEAD, num_threads=2)
    >>> conform.inputs.method
    'skew-normal'
    """

    stage_name = "conform"
    input_spec = ConformInputSpec
    output_spec = ConformOutputSpec


class LocateInputSpec(MethodInputSpec):
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )


class LocateOutputSpec(StageOutputSpec):
    conformed = File(exists=True, desc="The T1w on a working grid in which the head is upright.")
    coarse_mask = File(exists=True, desc="Brain mask predicted by the coarse network.")
    levelled = File(
        exists=True, desc="The T1w cropped to the brain, bias-corrected, with WM near 1."
    )
    field = File(exists=True, desc="Low-resolution bias field over the whole head.")


class Locate(StageInterface):
    """Localize the brain with the coarse network, and normalize its intensity.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Conform
    >>> source = Node(Conform(), "conform")
    >>> node = Node(Locate(), "locate")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("conformed", "conformed"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['conform', 'locate']
    """

    stage_name = "locate"
    input_spec = LocateInputSpec
    output_spec = LocateOutputSpec


class PredictPriorInputSpec(MethodInputSpec):
    levelled = File(
        exists=True,
        mandatory=True,
        desc="The T1w cropped to the brain, bias-corrected, with WM near 1.",
    )
    coarse_mask = File(
        exists=True, mandatory=True, desc="Brain mask predicted by the coarse network."
    )


class PredictPriorOutputSpec(StageOutputSpec):
    prior = File(
        exists=True, desc="Class probabilities from 0 to 255: background, then each region."
    )
    structure_prior = File(
        exists=True, desc="Structure and hemisphere probabilities from 0 to 255, at 2 mm."
    )


class PredictPrior(StageInterface):
    """Predict class probabilities with the tissue network.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Locate
    >>> source = Node(Locate(), "locate")
    >>> node = Node(PredictPrior(), "predict_prior")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("levelled", "levelled"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['locate', 'predict_prior']
    """

    stage_name = "predict_prior"
    input_spec = PredictPriorInputSpec
    output_spec = PredictPriorOutputSpec


class AlignContrastsInputSpec(MethodInputSpec):
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    t2w = File(exists=True, desc="A T2w image of the same head.")
    flair = File(exists=True, desc="A FLAIR image of the same head.")
    pdw = File(exists=True, desc="A PDw image of the same head.")


class AlignContrastsOutputSpec(StageOutputSpec):
    contrasts = File(exists=True, desc="Additional contrasts on the mask's grid, one per volume.")
    flair_channel = File(exists=True, desc="The aligned FLAIR on the mask's grid.")


class AlignContrasts(StageInterface):
    """Register additional contrasts rigidly to the T1w, on the mask's grid.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import NetworkMask
    >>> source = Node(NetworkMask(), "network_mask")
    >>> node = Node(AlignContrasts(), "align_contrasts")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("mask", "mask"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['align_contrasts', 'network_mask']
    """

    stage_name = "align_contrasts"
    input_spec = AlignContrastsInputSpec
    output_spec = AlignContrastsOutputSpec


class PlaceLesionInputSpec(MethodInputSpec):
    lesion_mask = File(
        exists=True, mandatory=True, desc="User-supplied lesion mask on the native grid."
    )
    native = File(
        exists=True, mandatory=True, desc="The T1w on its native grid, as finite float32."
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")


class PlaceLesionOutputSpec(StageOutputSpec):
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


class PlaceLesion(StageInterface):
    """Resample a user-supplied lesion mask to the mask's grid.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import Conform
    >>> source = Node(Conform(), "conform")
    >>> node = Node(PlaceLesion(), "place_lesion")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("native", "native"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['conform', 'place_lesion']
    """

    stage_name = "place_lesion"
    input_spec = PlaceLesionInputSpec
    output_spec = PlaceLesionOutputSpec
