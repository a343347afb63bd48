"""Finds all errors of a spec file in one go.

A model stops at its first unknown option, and checks how its options fit together only once each is valid.
So each wrong option is taken out and the rest is validated again. An error that may come from taking an option
out is not reported.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from kms_pipeline.spec.options import OptionError, Place

MAX_ROUNDS = 100
MAX_ERRORS = 100

# Required options that a file cannot be checked further without.
_STAND_INS = {"topic": "topic", "start": "1900-01-01"}
# These decide what other options mean, so nothing is checked further without them.
_DECISIVE = {(), ("source",), ("every",)}
_UNKNOWN = re.compile(r"unknown option '.*?'\.(?: Did you mean '(\w+)'\?)?")
_SUGGESTION = re.compile(r" (Did you mean|Choose from).*")
_WANTED = {
    "model_type": "should be a mapping of options",
    "dict_type": "should be a mapping",
    "tuple_type": "should be a list",
    "string_type": "should be one text value",
    "too_short": "should not be empty",
    "bool_parsing": "should be true or false",
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number",
}

T = TypeVar("T")


@dataclass(frozen=True)
class WrongOption:
    place: Place
    message: str
    is_relative: bool = False
    """Whether it depends on other options."""


class Validation(Generic[T]):
    """Changes the data that it is given. `result` is set only if there is no error."""

    def __init__(self, data: Any, build: Callable[[Any], T], known: Iterable[WrongOption]) -> None:
        self.errors: list[WrongOption] = []
        self.result: T | None = None
        self._data = data
        self._removed: list[Place] = []
        self._written: dict[Place, str] = {}
        """How the file spells the options that were renamed."""
        self._rounds(build, list(known))

    def _rounds(self, build: Callable[[Any], T], found: list[WrongOption]) -> None:
        for _ in range(MAX_ROUNDS):
            self.errors += [self._as_written(error) for error in found if not self._may_follow(error)]
            if len(self.errors) > MAX_ERRORS:
                return
            places = [self._existing(error.place) for error in found]
            if not all(map(self._take_out, found, places)):
                return
            try:
                result = build(self._data)
            except ValidationError as invalid:
                found = self._first_of_each(invalid)
            except OptionError as error:
                found = [WrongOption(error.place, str(error), is_relative=True)]
            else:
                self.result = None if self.errors else result
                return

    def _first_of_each(self, invalid: ValidationError) -> list[WrongOption]:
        """A value that fits no side of a union has an error for each side."""
        errors: dict[Place, WrongOption] = {}
        for raw in invalid.errors():
            error = _explain(raw)
            errors.setdefault(error.place if error.is_relative else self._existing(error.place), error)
        return list(errors.values())

    def _may_follow(self, error: WrongOption) -> bool:
        if any(place[: len(error.place)] == error.place for place in self._removed):
            return True
        if not error.is_relative:
            return False
        words = set(re.findall(r"\w+", _SUGGESTION.sub("", error.message)))
        # Within one table, a message names the option that was taken out. Elsewhere it names that table.
        return any(
            (place[-1] if len(place) == 1 or place[:2] == error.place[:2] else place[1]) in words
            for place in self._removed
        )

    def _take_out(self, error: WrongOption, place: Place) -> bool:
        """Returns False if the rest cannot be checked without it."""
        if len(error.place) == 1 and error.place[0] in _STAND_INS and isinstance(self._data, dict):
            self._data[error.place[0]] = _STAND_INS[str(error.place[0])]
            self._removed.append(error.place)
            return True
        if self._existing(place) != place:  # It went with an earlier error of this round.
            return True
        unknown = _UNKNOWN.match(error.message)
        if unknown and str(place[-1]).endswith(
            ")"
        ):  # An unquoted numeric(10,2) has spoilt its neighbour too.
            place = place[:-1]
        if place in _DECISIVE:
            return False
        parent = self._at(place[:-1])
        value = parent.pop(place[-1])
        if unknown and unknown[1] and unknown[1] not in parent:
            parent[unknown[1]] = value
            self._written[(*place[:-1], unknown[1])] = str(place[-1])
        else:
            self._removed.append(place)
        return True

    def _existing(self, place: Place) -> Place:
        """The longest start of a place that leads through mappings of the data."""
        value = self._data
        for depth, key in enumerate(place):
            if not isinstance(value, dict) or key not in value:
                return place[:depth]
            value = value[key]
        return place

    def _at(self, place: Place) -> Any:
        value = self._data
        for key in place:
            value = value[key]
        return value

    def _as_written(self, error: WrongOption) -> WrongOption:
        place = tuple(self._written.get(error.place[: n + 1], key) for n, key in enumerate(error.place))
        return WrongOption(place, error.message)


def _explain(error: Mapping[str, Any]) -> WrongOption:
    place: Place = tuple(part for part in error["loc"] if part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, OptionError):
        return WrongOption((*place, *cause.place), str(cause), is_relative=not _UNKNOWN.match(str(cause)))
    option = next((part for part in reversed(place) if isinstance(part, str)), "the file")
    if error["type"] == "missing":
        return WrongOption(place, f"the option '{option}' is missing", is_relative=True)
    if cause:
        return WrongOption(place, f"{option}: {cause}")
    wanted = _WANTED.get(error["type"]) or error["msg"].replace("Input should", "should")
    given = f", not '{error['input']}'" if isinstance(error["input"], str) else ""
    return WrongOption(place, f"{option}: {wanted}{given}")
