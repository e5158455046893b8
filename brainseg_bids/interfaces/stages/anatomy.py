"""Interfaces of the stages that find white matter lesions and named structures."""

from nipype.interfaces.base import File

from brainseg_bids.interfaces.specs import MethodInputSpec
from brainseg_bids.interfaces.stages.base import StageInterface, StageOutputSpec


class PredictLesionsInputSpec(MethodInputSpec):
    prior = File(exists=True, mandatory=True, desc="Class probabilities from 0 to 255.")
    coarse_mask = File(exists=True, mandatory=True, desc="Brain mask from the coarse network.")
    flair_channel = File(exists=True, mandatory=True, desc="The aligned FLAIR on the mask's grid.")


class PredictLesionsOutputSpec(StageOutputSpec):
    prior = File(exists=True, desc="The class probabilities, with the FLAIR's lesions.")


class PredictLesions(StageInterface):
    """Add the white matter lesions of a FLAIR to the prior.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import AlignContrasts
    >>> source = Node(AlignContrasts(), "align_contrasts")
    >>> node = Node(PredictLesions(), "predict_lesions")
    >>> workflow = Workflow("example")
    >>> workflow.connect(source, "flair_channel", node, "flair_channel")
    >>> workflow.list_node_names()
    ['align_contrasts', 'predict_lesions']
    """

    stage_name = "predict_lesions"
    input_spec = PredictLesionsInputSpec
    output_spec = PredictLesionsOutputSpec


class AssignStructuresInputSpec(MethodInputSpec):
    prior = File(exists=True, mandatory=True, desc="Class probabilities from 0 to 255.")
    fractions = File(
        exists=True, mandatory=True, desc="GM, WM and CSF volume fractions on the mask's grid."
    )
    mask = File(exists=True, mandatory=True, desc="Brain mask on the working grid.")
    structure_prior = File(
        exists=True, desc="Structure and hemisphere probabilities from 0 to 255, at 2 mm."
    )
    lesion = File(exists=True, desc="Voxels that belong to no structure, on the mask's grid.")


class AssignStructuresOutputSpec(StageOutputSpec):
    best_structures = File(
        exists=True, desc="Most probable structure label of each tissue in each voxel."
    )
    wmh_fractions = File(exists=True, desc="White matter lesion fractions on the mask's grid.")


class AssignStructures(StageInterface):
    """Divide each tissue among the named structures, and locate the white matter lesions.

    Examples
    --------
    >>> from nipype import Node, Workflow
    >>> from brainseg_bids.interfaces import PredictPrior
    >>> source = Node(PredictPrior(), "predict_prior")
    >>> node = Node(AssignStructures(), "assign_structures")
    >>> workflow = Workflow("example")
    >>> workflow.connect(source, "structure_prior", node, "structure_prior")
    >>> workflow.list_node_names()
    ['assign_structures', 'predict_prior']
    """

    stage_name = "assign_structures"
    input_spec = AssignStructuresInputSpec
    output_spec = AssignStructuresOutputSpec
