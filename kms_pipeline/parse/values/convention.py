"""Decides what a single value leaves open: the decimal mark of 1.234, the month of 01/02/2022."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.values.shapes import Shape
from kms_pipeline.spec.errors import DeliveryError

ANY = ""


class AmbiguityError(DeliveryError):
    """A file whose values can be read in two ways."""

    column = option = ""


@dataclass(frozen=True)
class Group:
    """Values of one shape that can be read in the same ways."""

    shape: Shape
    readings: Mapping[str, re.Match[str]]
    """The match for each possible answer, or for ANY. It is empty if the values are invalid."""
    presumed: str | None = None
    """The answer for values with two readings, if nothing in the file gives one."""


@dataclass(frozen=True)
class Question:
    option: str
    answers: Mapping[str, str]
    """Each possible value of the option, with its description for messages."""

    @property
    def remedy(self) -> str:
        first, second = (f'format: {{{self.option}: "{answer}"}}' for answer in self.answers)
        return f"Give the table either {first} or {second}."


DECIMAL = Question("decimal", {".": "a decimal point", ",": "a decimal comma"})
DATE_ORDER = Question("date_order", {"dmy": "the day first", "mdy": "the month first"})


def votes_of(groups: Iterable[Group]) -> Counter[str]:
    votes: Counter[str] = Counter()
    for group in groups:
        if len(group.readings) == 1 and ANY not in group.readings:
            votes[next(iter(group.readings))] += len(group.shape.rows)
    return votes


class Convention:
    """One file's answers to a question. A column follows its own values first, then the other columns'."""

    def __init__(
        self,
        question: Question,
        file: str,
        given: str | None,
        usual: str | None,
        look_ahead: Callable[[], Counter[str]],
    ) -> None:
        self.question = question
        self._file = file
        self._given = given
        self._usual = usual
        self._look_ahead = look_ahead
        self._ahead: Counter[str] | None = None
        self._votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._examples: dict[tuple[str, str], str] = {}
        self._answers: dict[str, str] = {}
        self._first_ambiguous: dict[str, tuple[int, str]] = {}
        self._ambiguous_count: Counter[str] = Counter()

    def observe(self, column: str, groups: list[Group], lines: Numbers) -> None:
        """Counts a block's evidence. Call it for all of the block's columns before `answer`."""
        if self._given:
            return
        self._votes[column] += votes_of(groups)
        for group in groups:
            if len(group.readings) == 2:
                self._first_ambiguous.setdefault(column, _first(group, lines))
                self._ambiguous_count[column] += len(group.shape.rows)
            elif len(group.readings) == 1 and ANY not in group.readings:
                example = column, next(iter(group.readings))
                if example not in self._examples:
                    line, value = _first(group, lines)
                    self._examples[example] = f"{value} on line {line}"

    def answer(self, column: str, groups: list[Group]) -> str:
        if self._given or column in self._answers:
            return self._given or self._answers[column]
        if not self._votes[column] and column not in self._first_ambiguous:
            return ANY
        votes = self._all_votes()
        if not votes:
            self._ahead = votes = self._look_ahead() if self._ahead is None else self._ahead
        if votes:
            own = self._votes[column]
            answer = max(self.question.answers, key=lambda one: (own[one], votes[one], one == self._usual))
            self._answers[column] = answer
            return answer
        presumed = {group.presumed for group in groups if len(group.readings) == 2} or {ANY}
        if len(presumed) > 1 or None in presumed:
            raise self._ambiguous(column, "nothing else in the file tells which")
        return presumed.pop() or ANY

    def confirm(self) -> None:
        """Refuses a file whose other values contradict the way in which ambiguous ones were read."""
        everywhere = self._all_votes()
        for column in (column for column in self._first_ambiguous if column in self._answers):
            votes, answer = self._votes[column] or everywhere, self._answers[column]
            tolerated = votes.total() / (2 if answer == self._usual else 10)
            # A few typing errors must not turn a whole column against the rest of the file.
            is_outvoted = (
                votes[answer] < self._ambiguous_count[column] and everywhere[answer] < everywhere.total() / 2
            )
            if is_outvoted or votes.total() - votes[answer] > tolerated:
                seen = {one: example for (_, one), example in self._examples.items()}
                raise self._ambiguous(column, f"the file has both: {' and '.join(seen.values())}")

    def _all_votes(self) -> Counter[str]:
        return sum(self._votes.values(), Counter())

    def _ambiguous(self, column: str, cause: str) -> DeliveryError:
        line, value = self._first_ambiguous[column]
        error = AmbiguityError(
            f"{self._file}:{line}: {value} in the column '{column}' is ambiguous. It can be read with "
            f"{' or with '.join(self.question.answers.values())}, and {cause}. {self.question.remedy}"
        )
        error.column, error.option = column, self.question.option
        return error


def _first(group: Group, lines: Numbers) -> tuple[int, str]:
    row = int(group.shape.rows[0])
    return int(lines[row]), quoted(group.shape.column[row].as_py())


def against(question: Question, group: Group, answer: str) -> str:
    """The reason for values that cannot be read under the answer."""
    own = next(iter(group.readings))
    return (
        f"needs {question.answers[own]}, but this column is read with {question.answers[answer]} "
        f"(the format option '{question.option}')"
    )
