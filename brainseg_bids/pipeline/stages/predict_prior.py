"""The ``predict_prior`` stage."""

from dataclasses import asdict
from typing import NamedTuple

import nibabel as nb
import numpy as np

from brainseg_bids.errors import UsageError
from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.networks.calibration import calibrate_structures
from brainseg_bids.networks.inference import Network, Prediction
from brainseg_bids.pipeline.masker import compute_roi_mask
from brainseg_bids.pipeline.prior import build_prior
from brainseg_bids.settings import Settings


class PredictPriorOutputs(NamedTuple):
    """``structure_prior`` has half the resolution, and is None from a format-1 model."""

    prior: Image
    structure_prior: Image | None
    model_constants: dict[str, float]
    lesion_contrast: str | None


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
    network = load_tissue_network(settings, threads)
    classes, structures = run_tissue_network(network, levelled, coarse_mask)
    return PredictPriorOutputs(
        box.make_image(build_prior(classes, get_data(levelled))),
        None if structures is None else box.rescale(2 * box.spacing).make_image(structures),
        asdict(network.spec.constants),
        # In any other contrast, the network's lesions have too wrong a volume to report
        "FLAIR" if settings.contrast == "FLAIR" and structures is not None else None,
    )


def load_tissue_network(settings: Settings, thread_count: int) -> Network:
    """Load the tissue network of ``settings``, and check that it knows their contrast."""
    path = settings.get_network_path("tissue")
    network = Network(path, "tissue", thread_count)
    if settings.contrast not in network.spec.contrasts:
        trained = ", ".join(network.spec.contrasts)
        raise UsageError(f"the model is for {trained} images, not {settings.contrast}", path)
    return network


def run_tissue_network(network: Network, image: Image, coarse_mask: Image) -> Prediction:
    """Run ``network`` on the normalized ``image``, near ``coarse_mask``."""
    roi_mask = compute_roi_mask(coarse_mask, Grid.from_image(image))
    center = find_brain_center(image, coarse_mask)
    prediction = network.predict_probabilities(get_data(image), center, roi_mask)
    calibrate_structures(prediction, network.spec)
    return prediction


def find_brain_center(image: Image, coarse_mask: Image) -> np.ndarray:
    """Return the centroid of ``coarse_mask``, in the voxels of ``image``."""
    to_image = np.linalg.solve(image.affine, coarse_mask.affine)
    return nb.affines.apply_affine(to_image, np.argwhere(get_data(coarse_mask)).mean(axis=0))
