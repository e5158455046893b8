"""The design of a simulated study: its participants, their visits and their atrophy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from brainseg_bids.errors import UsageError
from brainseg_bids.structures import STRUCTURES, Structure

# Head volume relative to the mean, and its standard deviation within a sex
_HEAD_SIZES = {"F": 0.94, "M": 1.06}
_HEAD_SIZE_SD = 0.06
# The deformation is linear in the atrophy, and would fold far beyond these
_VOLUME_RATIO_LIMITS = (0.6, 1.6)
# This CSF takes up the volume that the other structures lose
_FLUID_KIND = "extraventricular_csf"


@dataclass(frozen=True)
class StudyVisit:
    """One visit of one participant.

    Attributes
    ----------
    participant_index, session_index : int
        Counted from 0.
    participant_id, session_id : str
        Such as "sub-01" and "ses-1". ``session_id`` is empty in a study with one session.
    age : float
        In years, at this visit.
    head_size : float
        The head's volume relative to the study's mean.
    volume_ratios : mapping of Structure to float
        The volume of each structure with atrophy, relative to its volume without.
    """

    participant_index: int
    session_index: int
    participant_id: str
    session_id: str
    sex: str
    age: float
    head_size: float
    volume_ratios: Mapping[Structure, float]

    @property
    def stem(self) -> str:
        """The entities that start the names of this visit's files."""
        return "_".join(filter(None, (self.participant_id, self.session_id)))


def resolve_atrophy_rates(rates: Iterable[tuple[str, float]]) -> dict[Structure, float]:
    """Map names such as "hippocampus" (both sides) or "left_hippocampus" to their structures."""
    structures = [structure for structure in STRUCTURES if structure.category != _FLUID_KIND]
    resolved: dict[Structure, float] = {}
    for name, rate in rates:
        if not (matches := [s for s in structures if name in (s.category, s.key)]):
            kinds = ", ".join(sorted({structure.category for structure in structures}))
            raise UsageError(
                f"--atrophy names the unknown structure {name!r}; expected one of {kinds}, with "
                "left_ or right_ before it for one side"
            )
        resolved |= dict.fromkeys(matches, rate)
    return resolved


def design_study(
    participant_count: int,
    *,
    age_range: tuple[float, float],
    session_count: int,
    interval_years: float,
    atrophy_rates: Mapping[Structure, float],
    seed: int,
) -> list[StudyVisit]:
    """Return every visit of a study, ordered by participant and session.

    Parameters
    ----------
    age_range
        The ages at the first session, in years, are evenly spaced over this range.
    atrophy_rates
        The volume that each structure loses in a year, in %, from the start of ``age_range`` on.

    Raises
    ------
    UsageError
        If the ages are out of order, or a structure would change by too much.
    """
    min_age, max_age = age_range
    if min_age > max_age:
        raise UsageError(f"--ages is {min_age:g} {max_age:g}; give the lower age first")
    ages = np.linspace(min_age, max_age, participant_count).round(1).tolist()
    _check_atrophy_rates(atrophy_rates, ages[-1] - min_age + (session_count - 1) * interval_years)
    size_deviations = np.random.default_rng(seed).normal(0, _HEAD_SIZE_SD, participant_count)
    digit_count = max(2, len(str(participant_count)))
    visits = []
    for index, first_age in enumerate(ages):
        sex = list(_HEAD_SIZES)[index % len(_HEAD_SIZES)]
        for session_index in range(session_count):
            age = round(first_age + session_index * interval_years, 3)
            visits.append(
                StudyVisit(
                    participant_index=index,
                    session_index=session_index,
                    participant_id=f"sub-{index + 1:0{digit_count}}",
                    session_id=f"ses-{session_index + 1}" if session_count > 1 else "",
                    sex=sex,
                    age=age,
                    head_size=_HEAD_SIZES[sex] * float(np.exp(size_deviations[index])),
                    volume_ratios={
                        structure: _compute_volume_ratio(rate, age - min_age)
                        for structure, rate in atrophy_rates.items()
                    },
                )
            )
    return visits


def _compute_volume_ratio(rate_percent: float, years: float) -> float:
    return (1 - rate_percent / 100) ** years


def _check_atrophy_rates(rates: Mapping[Structure, float], years: float) -> None:
    low, high = _VOLUME_RATIO_LIMITS
    for structure, rate in rates.items():
        if not low <= (ratio := _compute_volume_ratio(rate, years)) <= high:
            raise UsageError(
                f"--atrophy {structure.key}={rate:g} over {years:g} years gives {ratio:.0%} of the "
                f"first volume; expected {low:.0%} to {high:.0%}. Lower the rate, or narrow --ages"
            )
