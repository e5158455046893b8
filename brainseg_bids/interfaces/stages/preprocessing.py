"""Interfaces of the stages that prepare the inputs."""

from brainseg_bids.interfaces.specs import MethodInputSpec, make_image_trait
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec


class ConformInputSpec(MethodInputSpec):
    t1w = make_image_trait("t1w", mandatory=True)
    inv2 = make_image_trait("inv2")


class ConformOutputSpec(StageOutputSpec):
    native = make_image_trait("native")
    conformed = make_image_trait("conformed")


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
    conformed = make_image_trait("conformed", mandatory=True)


class LocateOutputSpec(StageOutputSpec):
    conformed = make_image_trait("conformed")
    coarse_mask = make_image_trait("coarse_mask")
    levelled = make_image_trait("levelled")
    field = make_image_trait("field")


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
    levelled = make_image_trait("levelled", mandatory=True)
    coarse_mask = make_image_trait("coarse_mask", mandatory=True)


class PredictPriorOutputSpec(StageOutputSpec):
    prior = make_image_trait("prior")
    structure_prior = make_image_trait("structure_prior")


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
    conformed = make_image_trait("conformed", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)
    t2w = make_image_trait("t2w")
    flair = make_image_trait("flair")
    pdw = make_image_trait("pdw")


class AlignContrastsOutputSpec(StageOutputSpec):
    contrasts = make_image_trait("contrasts")
    flair_channel = make_image_trait("flair_channel")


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
    lesion_mask = make_image_trait("lesion_mask", mandatory=True)
    native = make_image_trait("native", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)


class PlaceLesionOutputSpec(StageOutputSpec):
    lesion = make_image_trait("lesion")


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
