"""Scores of a label array against a reference. Both use the BIDS tissue indices."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from brainseg_bids.image.morphology import dilate_mask
from brainseg_bids.labels import LESION, Tissue

Scores = dict[str, float]
# By score. Where higher is not better, the optimum is 0
HIGHER_IS_BETTER = {
    "dice": True,
    "jaccard": True,
    "sensitivity": True,
    "specificity": True,
    "fdr": False,
    "lr_plus": True,
    "mcr": False,
    "hd95_mm": False,
    "volume_error_percent": False,
}
OVERALL = "all"


def compute_confusion_matrix(labels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Count the voxels for each pair of labels.

    Lesions are excluded. So is the background that both images share, which would make
    specificity depend on the field of view.

    Parameters
    ----------
    labels, reference : ndarray of uint8, shape (x, y, z)

    Returns
    -------
    ndarray, shape (4, 4)
        Voxel counts. The row is the label in ``reference``, and the column that in ``labels``.
    """
    size = LESION + 1
    pairs = (reference * np.uint8(size) + labels).ravel("K")
    counts = np.bincount(pairs[pairs > 0], minlength=size**2).reshape(size, size)
    return counts[: len(Tissue) + 1, : len(Tissue) + 1]


def compute_overlap_scores(counts: np.ndarray, tissues: Sequence[Tissue]) -> dict[str, Scores]:
    """Return the scores of the confusion matrix ``counts``, by tissue name and for ``OVERALL``.

    An undefined score is NaN.
    """
    rows = {tissue.name: compute_label_scores(counts, tissue) for tissue in tissues}
    overall = _average_scores(list(rows.values()))
    is_scored = np.isin(np.arange(len(counts)), tissues)
    is_misclassified = (is_scored[:, None] | is_scored) & ~np.eye(len(counts), dtype=bool)
    overall["mcr"] = float(counts[is_misclassified].sum() / counts.sum())
    return rows | {OVERALL: overall}


def compute_label_scores(counts: np.ndarray, label: int) -> Scores:
    """Return the scores of one ``label`` of the confusion matrix ``counts``."""
    tp = np.float64(counts[label, label])
    fp, fn = counts[:, label].sum() - tp, counts[label].sum() - tp
    tn = counts.sum() - tp - fp - fn
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "dice": 2 * tp / (2 * tp + fp + fn),
            "jaccard": tp / (tp + fp + fn),
            "sensitivity": tp / (tp + fn),
            "specificity": tn / (tn + fp),
            "fdr": fp / (tp + fp),
            "lr_plus": tp / (tp + fn) / (fp / (tn + fp)),
            "mcr": (fp + fn) / counts.sum(),
            "volume_error_percent": 100 * (fp - fn) / (tp + fn),
        }


def _average_scores(rows: list[Scores]) -> Scores:
    """Average absolute values, so that volume errors of opposite sign do not cancel."""
    return {name: float(np.mean([abs(row[name]) for row in rows])) for name in rows[0]}


def compute_hausdorff95(a: np.ndarray, b: np.ndarray, affine: np.ndarray) -> float:
    """Return the symmetric 95th-percentile Hausdorff distance between two surfaces, in mm.

    Parameters
    ----------
    a, b : ndarray of bool, shape (x, y, z)
        The masks. If one is empty, the result is NaN.
    affine : ndarray, shape (4, 4)
        The voxel-to-world matrix, in mm.
    """
    if not (a.any() and b.any()):
        return np.nan
    first, second = _find_surface(a), _find_surface(b)
    percentiles = []
    for source, target in (first, second), (second, first):
        tree = KDTree(np.argwhere(target) @ affine[:3, :3].T, balanced_tree=False)
        distances = tree.query(np.argwhere(source & ~target) @ affine[:3, :3].T)[0]
        # The voxels on both surfaces have a distance of 0
        distances = np.pad(distances, (int(np.count_nonzero(source & target)), 0))
        percentiles.append(float(np.percentile(distances, 95)))
    return max(percentiles)


def _find_surface(mask: np.ndarray) -> np.ndarray:
    """Return the voxels of ``mask`` that share a face with its outside or the image's border."""
    return mask & dilate_mask(np.pad(~mask, 1, constant_values=True), 1)[1:-1, 1:-1, 1:-1]


def compute_all_scores(
    labels: np.ndarray, reference: np.ndarray, affine: np.ndarray, tissues: Sequence[Tissue]
) -> dict[str, Scores]:
    """Return the overlap scores and ``hd95_mm``, by tissue name and for ``OVERALL``.

    Parameters
    ----------
    labels, reference : ndarray of uint8, shape (x, y, z)
    affine : ndarray, shape (4, 4)
        The voxel-to-world matrix, in mm.
    tissues : sequence of Tissue
        The tissues to score.
    """
    rows = compute_overlap_scores(compute_confusion_matrix(labels, reference), tissues)
    outside_lesions = (labels != LESION) & (reference != LESION)
    distances = {
        t.name: compute_hausdorff95(
            (labels == t) & outside_lesions, (reference == t) & outside_lesions, affine
        )
        for t in tissues
    }
    distances[OVERALL] = float(np.mean(list(distances.values())))
    return {name: row | {"hd95_mm": distances[name]} for name, row in rows.items()}
