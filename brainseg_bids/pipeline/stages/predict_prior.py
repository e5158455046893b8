"""The ``predict_prior`` stage."""

from typing import NamedTuple

import nibabel as nb
import numpy as np

from brainseg_bids.errors import UsageError
from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.networks.calibration import calibrate_structures
from brainseg_bids.networks.inference import Network, Prediction
from brainseg_bids.networks.mirroring import predict_symmetrically
from brainseg_bids.pipeline.lesions import weigh_lesions
from brainseg_bids.pipeline.masker import compute_roi_mask
from brainseg_bids.pipeline.prior import build_prior
from brainseg_bids.settings import Settings


class PredictPriorOutputs(NamedTuple):
    """``structure_prior`` has half the resolution, and is None from a format-1 model."""

    prior: Image
    structure_prior: Image | None


def predict_prior(
    levelled: Image, coarse_mask: Image, settings: Settings, threads: int
) -> PredictPriorOutputs:
    """Predict class and structure probabilities with the tissue network.

    Parameters
    ----------
    levelled
        The primary image, cropped and bias-corrected, with WM near 1.
    coarse_mask
        Brain mask from the coarse network.
    settings
        The method's options.
    threads
        Number of threads.
    """
    box = Grid.from_image(levelled)
    classes, structures = run_tissue_network(levelled, coarse_mask, settings, threads)
    prior = box.make_image(build_prior(classes, get_data(levelled)))
    if structures is None:
        return PredictPriorOutputs(prior, None)
    return PredictPriorOutputs(prior, box.rescale(2 * box.spacing).make_image(structures))


def run_tissue_network(
    levelled: Image, coarse_mask: Image, settings: Settings, thread_count: int
) -> Prediction:
    """Run the tissue network of ``settings`` on ``levelled``, near ``coarse_mask``."""
    path = settings.get_network_path("tissue")
    network = Network(path, "tissue", thread_count)
    if settings.contrast not in network.spec.contrasts:
        trained = ", ".join(network.spec.contrasts)
        raise UsageError(f"the model is for {trained} images, not {settings.contrast}", path)
    box = Grid.from_image(levelled)
    to_box = np.linalg.solve(box.affine, coarse_mask.affine)
    center = nb.affines.apply_affine(to_box, np.argwhere(get_data(coarse_mask)).mean(axis=0))
    prediction = predict_symmetrically(
        network, get_data(levelled), center, compute_roi_mask(coarse_mask, box)
    )
    calibrate_structures(prediction, network.spec)
    if settings.contrast == "FLAIR":
        weigh_lesions(prediction.classes, get_data(levelled))
    return prediction
