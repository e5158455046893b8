"""Unsupervised selection of ⌈√d⌉ of d features, given as an array of (feature, voxel)."""

import math

import numpy as np

_BIN_COUNT = 16


def _count_selected(features: np.ndarray) -> int:
    return math.ceil(math.sqrt(len(features)))


def select_by_mrms(features: np.ndarray) -> list[int]:
    """Return feature indices by maximum relevance and significance (Maji and Roy, Eq. 10 to 15)."""
    means, relevance = features.mean(axis=1, dtype=float), features.var(axis=1, dtype=float)
    # The variance of two features pooled about their common mean
    pair_energy = np.add.outer(relevance, relevance) / 2 + np.subtract.outer(means, means) ** 2 / 4
    # Entry (i, j) is the significance of feature j given feature i; the diagonal is 0
    significance = pair_energy - relevance[:, None]
    selected = [int(relevance.argmax())]
    while len(selected) < _count_selected(features):
        candidates = np.flatnonzero(significance[selected].all(axis=0))
        if not candidates.size:
            break
        merit = relevance + significance[selected].mean(axis=0)
        selected.append(int(candidates[merit[candidates].argmax()]))
    return selected


def select_by_mutual_information(features: np.ndarray) -> list[int]:
    """Cluster features by mutual information, and return each cluster's highest-variance index."""
    # These take longer to import than most methods take to cluster
    from scipy.cluster import hierarchy
    from scipy.stats import entropy

    quantiles = np.linspace(0, 1, _BIN_COUNT + 1)[1:-1]
    codes = [np.searchsorted(np.quantile(feature, quantiles), feature) for feature in features]
    entropies = [entropy(np.bincount(code)) for code in codes]
    information = np.array(
        [
            entropies[i] + entropies[j] - entropy(np.bincount(codes[i] * _BIN_COUNT + codes[j]))
            for i, j in zip(*np.triu_indices(len(features), 1), strict=True)
        ]
    )
    tree = hierarchy.linkage(information.max() - information, "average")
    groups = hierarchy.cut_tree(tree, _count_selected(features)).ravel()
    energy = features.var(axis=1, dtype=float)
    return [int(np.where(groups == group, energy, -1).argmax()) for group in np.unique(groups)]
