"""An instance's calls on its hub. The SQL functions behind them are in `migrations/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import IO, Any

from kms_pipeline.hub.definition import batch_view_of
from kms_pipeline.spec.calendar import first_day, hour_of
from kms_pipeline.spec.relations import listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion


@dataclass(frozen=True)
class FeedFacts:
    calendar: str
    masked: bool
    needs_start: bool
    """The instance came after a cleanup, or was seeded."""
    start: date | None
    """The period of its starting state, if it needs one and the hub has it."""
    stopped: str | None
    """What is wrong with the subscription that replicates the table."""


@dataclass(frozen=True)
class Opened:
    batch: int
    rows: int
    missed: int
    """The number of rows that cleanup dropped before this pull."""
    on_demand: bool
    pushes: list[dict[str, Any]]


@dataclass(frozen=True)
class Reopened:
    batch: int
    exposed: list[str]
    """The columns whose masks have become stricter since the pull."""
    narrowed: bool
    """The filter has changed since the pull."""
    opened: Opened | None
    """None if the hub no longer has all the rows."""


@dataclass(frozen=True)
class Acknowledged:
    version: InputVersion
    state: str | None
    """The digest of the log's entries that the instance last reported."""


def period_name(period: date) -> str:
    """A period as the hub's functions take it. The names sort as the periods do."""
    return f"{first_day(period)}_{hour_of(period):02}"


class Batches:
    """The batches of one instance and table. A batch is the rows of one pull."""

    def __init__(self, session: Session, instance: str, stage: Workflow) -> None:
        self.session, self.instance, self.stage = session, instance, stage
        self.path, self._calendar = f"{stage.topic.name}/{stage.subtopic}", stage.topic.calendar

    @cached_property
    def facts(self) -> FeedFacts:
        facts = self._value("feed_facts", self.stage.start)
        start = facts.pop("start")
        return FeedFacts(
            **facts, start=start and self._calendar.period(date.fromisoformat(start[0]), start[1])
        )

    def offers(self, first: date = date.min) -> list[tuple[Any, str]]:
        """The periods that the hub has, each with how it has it. 'replicated' comes without a period."""
        rows = self._rows("offers", first)
        return [(day and self._calendar.period(day, hour), kind) for day, hour, kind in rows]

    def acknowledged(self, period: date | None = None) -> dict[date, Acknowledged]:
        """Returns one period's batch or, without a period, all batches whose rows are still in the hub."""
        return {
            self._calendar.period(day, hour): Acknowledged(InputVersion.from_json(version), state)
            for day, hour, version, state in self._rows("acknowledged", period)
        }

    def open(self, period: date, waiting: Sequence[date], overruled: Sequence[date]) -> Opened | None:
        """Returns None if the period was pulled before, and its rows have been cleaned up since."""
        names = ([period_name(one) for one in periods] for periods in (waiting, overruled))
        opened = self._value("open_batch", period, self.stage.start, *names)
        return None if opened.get("cleaned") else Opened(**opened)

    def copy(self, file: IO[bytes]) -> tuple[list[str], int]:
        """Writes the open batch as CSV, in no order. Returns its columns and its number of rows."""
        view = batch_view_of(self.instance, self.path)
        columns = [name for name in stored_columns(self.session, view) if name != "_arrived_at"]
        with self.session.transaction():
            self.session.run("SET LOCAL enable_nestloop = off")
            query = f"SELECT {listed(columns)} FROM {view}"
            return columns, self.session.copy(f"COPY ({query}) TO STDOUT (FORMAT csv)", file)

    def acknowledge(self, batch: int, version: InputVersion) -> bool:
        """Returns False if the hub has withdrawn the batch."""
        return bool(self._value("acknowledge", batch, version.to_json()))

    def report(self, period: date, state: str, errors: Mapping[int, str], *, loaded: bool) -> None:
        self._value("report", period, state, loaded, dict(errors))

    def begin_refresh(self) -> tuple[int, set[tuple[str, ...]]]:
        """Returns the number for `end_refresh`, and the pulled keys that no longer pass the filter."""
        begun = self._value("begin_refresh")
        return begun["last_id"], set(map(tuple, begun["departed"]))

    def reopen(self, period: date) -> Reopened | None:
        """Acknowledge the batch in the same transaction. Returns None if the hub has none for the period."""
        found = self._value("reopen_batch", period)
        return (
            Reopened(**found | {"opened": found["opened"] and Opened(**found["opened"])}) if found else None
        )

    def end_refresh(self, number: int) -> None:
        self._value("end_refresh", number)

    def _rows(self, function: str, *arguments: object) -> list[tuple[Any, ...]]:
        given = [self.instance, self.path, *(period_name(a) if isinstance(a, date) else a for a in arguments)]
        values = {f"value{number}": value for number, value in enumerate(given)}
        return self.session.rows(f"SELECT * FROM hub.{function}(:{', :'.join(values)})", **values)

    def _value(self, function: str, *arguments: object) -> Any:
        return self._rows(function, *arguments)[0][0]
