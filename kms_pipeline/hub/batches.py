"""An instance's calls on its hub. The functions behind them are in `formats/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import IO, Any

from kms_pipeline.hub.definition import batch_view_of
from kms_pipeline.spec.relations import listed
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion


@dataclass(frozen=True)
class Opened:
    batch: int
    rows: int
    missed: int
    """The number of rows that cleanup dropped before this pull."""
    on_demand: bool
    pushes: list[dict[str, Any]]


@dataclass(frozen=True)
class Acknowledged:
    version: InputVersion
    state: str | None
    """The digest of the log's entries that the instance last reported."""
    holds_rows: bool


class Batches:
    """The batches of one instance and table. A batch is the rows of one pull. Each call commits by itself."""

    def __init__(self, session: Session, instance: str, path: str) -> None:
        self._session, self._view = session, batch_view_of(instance, path)
        self._feed = {"instance": instance, "path": path}

    def offers(self) -> list[tuple[Any, ...]]:
        return self._session.rows("SELECT day, kind FROM hub.offers(:instance, :path)", **self._feed)

    def acknowledged(self, day: date | None = None) -> dict[date, Acknowledged]:
        """Returns one period's batch or, without a period, all batches whose rows are still in the hub."""
        rows = self._session.rows(
            "SELECT * FROM hub.acknowledged(:instance, :path) WHERE coalesce(day = :day, holds_rows)",
            **self._feed,
            day=day,
        )
        return {
            day: Acknowledged(InputVersion.from_json(version), state, holds)
            for day, version, state, holds in rows
        }

    def open(
        self, day: date, start: date, waiting: Sequence[date], overruled: Sequence[date]
    ) -> Opened | None:
        """Returns None if the period was pulled before, and its rows have been cleaned up since."""
        opened = self._session.value(
            "SELECT hub.open_batch(:instance, :path, :day, :start, :waiting, :overruled)",
            **self._feed,
            day=day,
            start=start,
            waiting=waiting,
            overruled=overruled,
        )
        return None if opened.get("cleaned") else Opened(**opened)

    def copy(self, file: IO[bytes]) -> tuple[list[str], int]:
        """Writes the open batch as CSV, in no order. Returns its columns and its number of rows."""
        columns = [name for name in stored_columns(self._session, self._view) if name != "_arrived_at"]
        with self._session.transaction():
            self._session.run("SET LOCAL enable_nestloop = off")
            query = f"SELECT {listed(columns)} FROM {self._view}"
            return columns, self._session.copy(f"COPY ({query}) TO STDOUT (FORMAT csv)", file)

    def acknowledge(self, batch: int, version: InputVersion) -> bool:
        """Returns False if the hub has withdrawn the batch."""
        query = "SELECT hub.acknowledge(:instance, :path, :batch, :version)"
        return bool(self._session.value(query, **self._feed, batch=batch, version=version.to_json()))

    def report(self, day: date, state: str, errors: Mapping[int, str], *, loaded: bool) -> None:
        self._session.run(
            "SELECT hub.report(:instance, :path, :day, :state, :loaded, :errors)",
            **self._feed,
            day=day,
            state=state,
            loaded=loaded,
            errors=dict(errors),
        )
