"""Dice and volume errors on phantoms of many anatomies, at 3 to 9% noise.

python benchmarks/anatomies.py MAP [MAP ...]

Each MAP has FreeSurfer's labels, and is imaged once, without the skull and with a 40% bias field.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np

from brainseg_bids import segment
from brainseg_bids.image.grids import get_data
from brainseg_bids.labels import Tissue
from brainseg_bids.synthesis.phantom import Anatomy

NOISE_PERCENTS = (3, 5, 7, 9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="+", type=Path)
    print("| Map | Noise, % | Dice | GM error, % | WM error, % |\n|---|---|---|---|---|")
    rows = []
    for path, noise in zip(parser.parse_args().maps, cycle(NOISE_PERCENTS)):
        phantom = Anatomy.from_labels(path).simulate_scan(noise, bias=40, stripped=True)
        result = segment(phantom.scans["T1w"])
        actual, expected = get_data(result.dseg), get_data(phantom.dseg)
        dice = np.mean(
            [
                2 * np.sum((actual == t) & (expected == t)) / np.sum([actual == t, expected == t])
                for t in Tissue
            ]
        )
        true_ml = get_data(phantom.fractions).sum(axis=(1, 2, 3), dtype=float) / 1000
        gm, wm = (100 * (result.volumes[t.name] / true_ml[t - 1] - 1) for t in list(Tissue)[:2])
        rows.append([dice, gm, wm])
        print(f"| {path.name} | {noise} | {dice:.4f} | {gm:+.2f} | {wm:+.2f} |", flush=True)
    print("| Mean of absolute values | | {:.4f} | {:.2f} | {:.2f} |".format(*np.abs(rows).mean(0)))


if __name__ == "__main__":
    main()
