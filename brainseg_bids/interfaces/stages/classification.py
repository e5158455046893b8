"""Interfaces of the stages that classify the tissues."""

from nipype.interfaces.base import File

from brainseg_bids.interfaces.specs import MethodInputSpec
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec


class CorrectBiasInputSpec(MethodInputSpec):
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


class CorrectBiasOutputSpec(StageOutputSpec):
    corrected = File(exists=True, desc="Bias-corrected T1w on the mask's grid.")
    field = File(exists=True, desc="Low-resolution bias field over the whole head.")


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
    input_spec = CorrectBiasInputSpec
    output_spec = CorrectBiasOutputSpec


class ExtractFeaturesInputSpec(MethodInputSpec):
    corrected = File(exists=True, mandatory=True, desc="Bias-corrected T1w on the mask's grid.")
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


class ExtractFeaturesOutputSpec(StageOutputSpec):
    features = File(exists=True, desc="Feature vectors on the mask's grid, one feature per volume.")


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
    features = File(
        exists=True,
        mandatory=True,
        desc="Feature vectors on the mask's grid, one feature per volume.",
    )
    corrected = File(exists=True, mandatory=True, desc="Bias-corrected T1w on the mask's grid.")
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


class ClusterOutputSpec(StageOutputSpec):
    fractions = File(exists=True, desc="GM, WM and CSF volume fractions on the mask's grid.")
    unsure = File(exists=True, desc="Mask of the voxels whose tissue class is uncertain.")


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
    output_spec = ClusterOutputSpec


class FitMicoInputSpec(MethodInputSpec):
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


class FitMicoOutputSpec(StageOutputSpec):
    fractions = File(exists=True, desc="GM, WM and CSF volume fractions on the mask's grid.")
    unsure = File(exists=True, desc="Mask of the voxels whose tissue class is uncertain.")
    field = File(exists=True, desc="Low-resolution bias field over the whole head.")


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
    input_spec = FitMicoInputSpec
    output_spec = FitMicoOutputSpec


class FitSkewNormalInputSpec(MethodInputSpec):
    conformed = File(
        exists=True, mandatory=True, desc="The T1w on the working grid: RAS, about 1 mm."
    )
    prior = File(
        exists=True,
        mandatory=True,
        desc="Class probabilities from 0 to 255: background, then each region.",
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    contrasts = File(exists=True, desc="Additional contrasts on the mask's grid, one per volume.")
    lesion = File(exists=True, desc="Lesion mask on the mask's grid.")


class FitSkewNormalOutputSpec(StageOutputSpec):
    fractions = File(exists=True, desc="GM, WM and CSF volume fractions on the mask's grid.")
    unsure = File(exists=True, desc="Mask of the voxels whose tissue class is uncertain.")
    field = File(exists=True, desc="Low-resolution bias field over the whole head.")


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
    output_spec = FitSkewNormalOutputSpec


class TrustPriorInputSpec(MethodInputSpec):
    prior = File(
        exists=True,
        mandatory=True,
        desc="Class probabilities from 0 to 255: background, then each region.",
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")


class TrustPriorOutputSpec(StageOutputSpec):
    fractions = File(exists=True, desc="GM, WM and CSF volume fractions on the mask's grid.")
    unsure = File(exists=True, desc="Mask of the voxels whose tissue class is uncertain.")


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
    output_spec = TrustPriorOutputSpec
