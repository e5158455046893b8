"""The ``check_quality`` stage."""

from typing import NamedTuple

from brainseg_bids.image.grids import Image
from brainseg_bids.pipeline import Metadata
from brainseg_bids.qc.arrays import ScanArrays
from brainseg_bids.qc.metrics import check_quality_metrics, compute_quality_metrics


class CheckQualityOutputs(NamedTuple):
    facts: Metadata


def check_quality(
    facts: Metadata,
    dseg: Image,
    preproc: Image,
    biasfield: Image,
    gm: Image,
    wm: Image,
    uncertain: Image,
    threads: int,
    wmh: Image | None = None,
) -> CheckQualityOutputs:
    """Measure the quality of the native maps, and warn of each metric beyond its limit."""
    maps = {"dseg": dseg, "preproc": preproc, "biasfield": biasfield, "gm": gm, "wm": wm}
    maps |= {"uncertain": uncertain} | ({} if wmh is None else {"wmh": wmh})
    try:
        metrics = compute_quality_metrics(ScanArrays.from_maps(maps, facts, threads), facts)
    except (ArithmeticError, IndexError, ValueError) as error:
        # A degenerate result still has maps worth looking at
        warning = f"Quality could not be measured ({type(error).__name__}: {error})."
        return CheckQualityOutputs({"Quality": {}, "Warnings": [warning]})
    return CheckQualityOutputs(
        {"Quality": metrics, "Warnings": check_quality_metrics(metrics, facts)}
    )
