"""Interfaces of the stages that classify the tissues."""

from brainseg_bids.interfaces.specs import MethodInputSpec, make_image_trait
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec


class MaskedImageInputSpec(MethodInputSpec):
    conformed = make_image_trait("conformed", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)
    lesion = make_image_trait("lesion")


class CorrectBiasOutputSpec(StageOutputSpec):
    corrected = make_image_trait("corrected")
    field = make_image_trait("field")


class CorrectBias(StageInterface):
    """Fit a bias field without a prior, and scale WM to about 1.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import MorphologyMask
    >>> source = Node(MorphologyMask(), "morphology_mask")
    >>> node = Node(CorrectBias(), "correct_bias")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("mask", "mask"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['correct_bias', 'morphology_mask']
    """

    stage_name = "correct_bias"
    input_spec = MaskedImageInputSpec
    output_spec = CorrectBiasOutputSpec


class ExtractFeaturesInputSpec(MethodInputSpec):
    corrected = make_image_trait("corrected", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)
    lesion = make_image_trait("lesion")


class ExtractFeaturesOutputSpec(StageOutputSpec):
    features = make_image_trait("features")


class ExtractFeatures(StageInterface):
    """Extract the features to cluster: intensities or wavelet bands.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import CorrectBias
    >>> source = Node(CorrectBias(), "correct_bias")
    >>> node = Node(ExtractFeatures(), "extract_features")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("corrected", "corrected"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['correct_bias', 'extract_features']
    """

    stage_name = "extract_features"
    input_spec = ExtractFeaturesInputSpec
    output_spec = ExtractFeaturesOutputSpec


class ClusterInputSpec(MethodInputSpec):
    features = make_image_trait("features", mandatory=True)
    corrected = make_image_trait("corrected", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)
    lesion = make_image_trait("lesion")


class FractionsOutputSpec(StageOutputSpec):
    fractions = make_image_trait("fractions")
    unsure = make_image_trait("unsure")


class Cluster(StageInterface):
    """Cluster the feature vectors into tissues with a c-means variant.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import ExtractFeatures
    >>> source = Node(ExtractFeatures(), "extract_features")
    >>> node = Node(Cluster(), "cluster")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("features", "features"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['cluster', 'extract_features']
    """

    stage_name = "cluster"
    input_spec = ClusterInputSpec
    output_spec = FractionsOutputSpec


class FitOutputSpec(FractionsOutputSpec):
    field = make_image_trait("field")


class FitMico(StageInterface):
    """Fit the tissue intensities and the bias field jointly with MICO.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import NetworkMask
    >>> source = Node(NetworkMask(), "network_mask")
    >>> node = Node(FitMico(), "fit_mico")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("mask", "mask"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['fit_mico', 'network_mask']
    """

    stage_name = "fit_mico"
    input_spec = MaskedImageInputSpec
    output_spec = FitOutputSpec


class FitSkewNormalInputSpec(MethodInputSpec):
    conformed = make_image_trait("conformed", mandatory=True)
    prior = make_image_trait("prior", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)
    contrasts = make_image_trait("contrasts")
    lesion = make_image_trait("lesion")


class FitSkewNormal(StageInterface):
    """Fit the skew-normal model, and compute volume fractions.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import PredictPrior
    >>> source = Node(PredictPrior(), "predict_prior")
    >>> node = Node(FitSkewNormal(), "fit_skew_normal")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("prior", "prior"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['fit_skew_normal', 'predict_prior']
    """

    stage_name = "fit_skew_normal"
    input_spec = FitSkewNormalInputSpec
    output_spec = FitOutputSpec


class TrustPriorInputSpec(MethodInputSpec):
    prior = make_image_trait("prior", mandatory=True)
    mask = make_image_trait("mask", mandatory=True)


class TrustPrior(StageInterface):
    """Convert the tissue network's probabilities to volume fractions.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import PredictPrior
    >>> source = Node(PredictPrior(), "predict_prior")
    >>> node = Node(TrustPrior(), "trust_prior")
    >>> workflow = Workflow("example")
    >>> workflow.connect([(source, node, [("prior", "prior"), ("facts", "facts")])])
    >>> workflow.list_node_names()
    ['predict_prior', 'trust_prior']
    """

    stage_name = "trust_prior"
    input_spec = TrustPriorInputSpec
    output_spec = FractionsOutputSpec
