"""Ages as the tables of a raw dataset give them."""

import re
from typing import NamedTuple

DAYS_PER_YEAR = 365.25
# BIDS caps ages for privacy, so this one stands for any greater age too
AGE_CAP_YEARS = 89
# Greater numbers, like negative ones, are codes for an unknown age or are in another unit
_MAX_AGE_YEARS = 125
_NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_YEARS_PER_UNIT = {
    **dict.fromkeys(("year", "yr", "y", "a"), 1.0),
    **dict.fromkeys(("month", "mo"), 1 / 12),
    **dict.fromkeys(("week", "wk"), 7 / DAYS_PER_YEAR),
    **dict.fromkeys(("day", "d"), 1 / DAYS_PER_YEAR),
}


class Age(NamedTuple):
    """A cell of the column ``age``, with the ``Units`` of its own table."""

    text: str
    units: str = "year"

    @property
    def years_per_unit(self) -> float | None:
        return _YEARS_PER_UNIT.get(self.units.strip().lower().removesuffix("s"))

    @property
    def min_years(self) -> float | None:
        """The age or, if it is capped, its lower bound. None if it cannot be read."""
        text = self.text.removesuffix("+")
        if not (self.years_per_unit and _NUMBER.fullmatch(text)):
            return None
        years = float(text) * self.years_per_unit
        return years if years <= _MAX_AGE_YEARS else None

    @property
    def years(self) -> float | None:
        """The age, or None if it is capped or cannot be read."""
        is_capped = self.text.endswith("+") or self.min_years == AGE_CAP_YEARS
        return None if is_capped else self.min_years

    def __str__(self) -> str:
        return self.text if self.years_per_unit == 1 else f"{self.text} {self.units}"
