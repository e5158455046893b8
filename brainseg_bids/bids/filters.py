"""The filters of ``--bids-filter-file``, with the semantics of ``BIDSLayout.get``."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from brainseg_bids.bids.layout import BIDSFile
from brainseg_bids.entities import INDEX_ENTITIES
from brainseg_bids.errors import UsageError
from brainseg_bids.methods import CONTRASTS

_KEY_BY_SUFFIX = {"T1w": "t1w", "UNIT1": "t1w"} | CONTRASTS
# One filter file often serves fMRIPrep, QSIPrep, ASLPrep and PETPrep too
_OTHER_APP_KEYS = ("bold", "sbref", "fmap", "roi", "dwi", "asl", "m0scan", "aslcontext", "pet")
# Arguments of BIDSLayout.get that are not entities
_OPTION_NAMES = ("regex_search", "invalid_filters", "scope")
# "*" in a hand-written file, or a serialized member of pybids' Query
_ANY_VALUE = re.compile(r"\*|<?Query\.(ANY|REQUIRED)\b.*")
_NO_VALUE = re.compile(r"<?Query\.NONE\b.*")
_OPTIONAL_VALUE = re.compile(r"<?Query\.OPTIONAL\b.*")


class Filters:
    """The validated content of a filter file.

    Parameters
    ----------
    content : dict
        For each image type (``"t1w"``, ``"t2w"``, ``"flair"``, ``"pdw"``), the accepted values of
        pybids entities and sidecar fields. ``None`` means absent, and ``"*"`` any value.

    Raises
    ------
    UsageError
        If an image type, an entity or a value is invalid.
    """

    def __init__(self, content: dict[str, Any]) -> None:
        image_keys = list(dict.fromkeys(_KEY_BY_SUFFIX.values()))
        if unknown_keys := sorted(content.keys() - {*image_keys, *_OTHER_APP_KEYS}):
            raise UsageError(
                f"the filter file has the unknown key {unknown_keys[0]!r}; expected "
                f'{", ".join(image_keys)}, as in {{"t1w": {{"session": "01"}}}}'
            )
        self._conditions = {key: content.get(key, {}) for key in image_keys}
        for key, conditions in self._conditions.items():
            _validate_conditions(key, conditions)

    def accepts_session(self, subject: str, session: str) -> bool:
        """Return whether the T1w filter selects ``subject`` and ``session`` ("" for none)."""
        conditions = self._conditions["t1w"]
        return all(
            _match_condition(name, label or None, conditions)
            for name, label in (("subject", subject), ("session", session))
            if name in conditions
        )

    def accepts_image(
        self, image: BIDSFile, read_metadata: Callable[[BIDSFile], dict[str, Any]]
    ) -> bool:
        """Return whether ``image`` passes the filter for its suffix."""
        conditions = self._conditions[_KEY_BY_SUFFIX[image.suffix]]
        for name in conditions:
            if name in _OPTION_NAMES:
                continue
            if pattern := _load_entity_patterns().get(name):
                match = pattern.search(f"/{image.relative_path}")
                actual = match[1] if match else None
            else:
                actual = read_metadata(image).get(name)
            if not _match_condition(name, actual, conditions):
                return False
        return True


@cache
def _load_entity_patterns() -> dict[str, re.Pattern[str]]:
    # pybids takes 0.3 s to import, and only a filter needs it
    from bids.layout.models import Config

    return {name: entity.regex for name, entity in Config.load("bids").entities.items()}


def _validate_conditions(key: str, conditions: object) -> None:
    prefix = f'the filter for "{key}" is not valid'
    if not isinstance(conditions, dict):
        raise UsageError(f"{prefix}: expected an object of entities, found {conditions!r}")
    for name, expected in conditions.items():
        # BIDS spells sidecar fields in CamelCase, and pybids spells entities in lower case
        if name.islower() and name not in (*_OPTION_NAMES, *_load_entity_patterns()):
            raise UsageError(
                f"{prefix}: {name!r} is neither a pybids entity (session, acquisition, "
                "reconstruction, run, ...) nor a sidecar field (MagneticFieldStrength, ...)"
            )
        for value in _convert_to_list(expected):
            if isinstance(value, dict):
                raise UsageError(f"{prefix}: {name} is {value!r}; expected a value or a list")
            if conditions.get("regex_search") and isinstance(value, str) and value != "*":
                try:
                    re.compile(value)
                except re.PatternError as error:
                    raise UsageError(f"{prefix}: {name} is {value!r} ({error})") from None


def _convert_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _match_condition(name: str, actual: Any, conditions: dict[str, Any]) -> bool:
    return actual == conditions[name] or any(
        _match_value(name, actual, expected, use_regex=bool(conditions.get("regex_search")))
        for expected in _convert_to_list(conditions[name])
    )


def _match_value(name: str, actual: Any, expected: Any, *, use_regex: bool) -> bool:
    text = str(expected)
    if _OPTIONAL_VALUE.fullmatch(text):
        return True
    if expected is None or _NO_VALUE.fullmatch(text):
        return actual is None
    if actual is None:
        return False
    if _ANY_VALUE.fullmatch(text):
        return True
    if use_regex:
        return re.search(text, str(actual), re.IGNORECASE) is not None
    if name == "extension":
        return actual.lstrip(".") == text.lstrip(".")
    if name in INDEX_ENTITIES:
        return actual.lstrip("0") == text.lstrip("0")
    return actual == expected or str(actual) == text
