"""The inputs and results of a longitudinal analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from brainseg_bids.image.grids import Image

type ScaleReference = Literal["skull", "none"]


@dataclass(frozen=True)
class Visit:
    """One scan's finished cross-sectional result.

    Attributes
    ----------
    maps : mapping of str to image
        The native "preproc", "gm", "wm", "csf" and "dseg", and optionally "structures" (with
        FreeSurfer's aseg labels) and "wmh". Other keys are ignored. No map is
        kept, so a mapping that reads each from disk on access saves their memory.
    volumes : mapping of str to float or None
        The sidecar's ``Volumes``, in mL.
    structure_volumes : mapping of str to float or None
        The sidecar's ``StructureVolumes``, in mL, by `Structure.key`.
    """

    maps: Mapping[str, Image] = field(repr=False)
    volumes: Mapping[str, float | None]
    structure_volumes: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class VisitResult:
    """One visit, measured together with the subject's other visits.

    Attributes
    ----------
    transform : ndarray of shape (4, 4)
        Maps RAS points of the template to those of the visit, in mm. It is rigid, apart from the
        scale correction.
    aligned : image
        The visit on the template grid, with its intensities matched to the template's.
    volumes, structure_volumes : dict of str to float or None
        In mL, with the keys of `Visit`. None where any visit's value is None. If any visit cuts the
        brain, GM, WM and Brain are those of the part that all show, and what is cut is None.
    scale_percent : float
        The apparent volume, relative to the template, that was attributed to the scanner's
        calibration and divided out.
    correlation : float
        The highest correlation of fine anatomy with another visit.
    """

    transform: np.ndarray
    aligned: Image = field(repr=False)
    volumes: dict[str, float | None]
    structure_volumes: dict[str, float | None]
    scale_percent: float
    correlation: float


@dataclass(frozen=True)
class SubjectResult:
    """The result of `measure_visits`.

    Attributes
    ----------
    template : image or None
        The mean of the visits, in their mean pose and shape. None if fewer than two visits remain.
    visits : dict of str to VisitResult
        The included visits, in the order of the input. Empty if `template` is None.
    excluded : dict of str to str
        The reason for each visit that was left out.
    scale_reference : {"skull", "none"}
        What the scale correction was estimated from. There is none if any visit is stripped.
    warnings : list of str
        Reasons to check the subject's changes, each with the measured value and its limit.
    """

    template: Image | None = field(repr=False)
    visits: dict[str, VisitResult]
    excluded: dict[str, str]
    scale_reference: ScaleReference
    warnings: list[str]
