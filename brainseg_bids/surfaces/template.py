"""FreeSurfer's fsaverage at 10,242 vertices, with its parcels as priors."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainseg_bids.structures import PARCEL_NAMES
from brainseg_bids.surfaces.mesh import Mesh, normalize_rows

TEMPLATE_PATH = Path(__file__).parents[1] / "data" / "fsaverage" / "fsaverage5.npz"
# A parcel's class is its key in PARCEL_NAMES, and the medial wall's is 0
CLASS_COUNT = max(PARCEL_NAMES) + 1
SPHERE_RADIUS_MM = 100.0


class Template(NamedTuple):
    """One hemisphere of fsaverage.

    Attributes
    ----------
    sphere : (vertex, 3)
        Unit vectors.
    depth, curvature : (vertex,)
        FreeSurfer's ``sulc`` and ``curv``.
    priors : (vertex, CLASS_COUNT)
        The probability of each class.
    """

    mesh: Mesh
    sphere: np.ndarray
    depth: np.ndarray
    curvature: np.ndarray
    priors: np.ndarray


@cache
def load_template(side: str) -> Template:
    """Load the "left" or the "right" hemisphere."""
    with np.load(TEMPLATE_PATH) as arrays:
        sphere, faces, depth, curvature, priors = (
            arrays[f"{side}_{name}"] for name in ("sphere", "faces", "depth", "curvature", "priors")
        )
    sphere = normalize_rows(sphere.astype(float))
    return Template(Mesh(faces), sphere, depth, curvature, priors / np.float32(255))
