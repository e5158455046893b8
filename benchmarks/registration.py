"""GM overlap with a template: this package's transforms against ANTs'. See docs/spaces.md.

Needs only antspyx, so that it can run in an environment of its own. Every transform is applied by
ANTs, to the same GM map.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import ants

PEERS = {
    "SyN": {},
    "SyN-CC": {"syn_metric": "CC", "syn_sampling": 2, "reg_iterations": (70, 50, 20)},
}


def read_images(prefix: str, *suffixes: str) -> list[Any]:
    return [ants.image_read(f"{prefix}_{suffix}.nii.gz") for suffix in suffixes]


def compute_overlap(template_gm: Any, gm: Any, transforms: list[str]) -> float:
    actual = ants.apply_transforms(template_gm, gm, transforms).numpy() > 0.5
    expected = template_gm.numpy() > template_gm.max() / 2
    return 2 * (actual & expected).sum() / (actual.sum() + expected.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("derivatives", type=Path, help="made with --output-spaces")
    parser.add_argument("template", help="the prefix of its files, up to and including _res-02")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["SyN"])
    arguments = parser.parse_args()
    head, mask, target = read_images(
        arguments.template, "T1w", "desc-brain_mask", "label-GM_probseg"
    )
    for forward in sorted(arguments.derivatives.rglob("*_from-T1w_*_xfm.h5")):
        prefix = str(forward).partition("_from-T1w")[0]
        scan, brain, gm = read_images(
            prefix, "desc-preproc_T1w", "desc-brain_mask", "label-GM_probseg"
        )
        cells = [Path(prefix).name, f"brainseg {compute_overlap(target, gm, [str(forward)]):.3f}"]
        for name in arguments.peers:
            start_time = time.process_time()
            result = ants.registration(
                head * mask, scan * brain, "SyN", random_seed=1, **PEERS[name]
            )
            seconds = time.process_time() - start_time
            overlap = compute_overlap(target, gm, result["fwdtransforms"])
            cells.append(f"{name} {overlap:.3f} ({seconds:.0f} s)")
        print(*cells, sep="\t", flush=True)


if __name__ == "__main__":
    main()
