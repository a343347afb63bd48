"""The data behind the views, by name. The server reads one name a request, the report all of them."""

from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

from kms_pipeline.dashboard.days import read_days
from kms_pipeline.dashboard.series import read_growth, read_series
from kms_pipeline.dashboard.standing import Standing, read_standing
from kms_pipeline.dashboard.verdict import judge_night
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import migrate

PAGE_DAYS = 28
_PERIODS = {"30": 30, "90": 90, "365": 365, "all": None}


class Board:
    def __init__(self, session: Session, project: Project, days: int | None = None) -> None:
        """`days` limits how far it looks back."""
        migrate(session)
        self._session, self._project, self._now = session, project, datetime.now(UTC)
        topics = [graph.topic for graph in project.graphs.values()]
        self._last = max((topic.last_due_day(self._now) for topic in topics), default=self._now.date())
        self._first = min([self._last, *(topic.start for topic in topics)])
        if days and days <= (self._last - self._first).days:
            self._first = self._last - timedelta(days=days - 1)

    def names(self) -> list[str]:
        graphs = self._project.graphs
        return [
            "summary",
            *(f"days/{last}" for last in self._pages),
            *(f"series/{topic}/{workflow}" for topic, graph in graphs.items() for workflow in graph),
            *(f"growth/{period}" for period in _PERIODS),
        ]

    def read(self, name: str) -> dict[str, Any]:
        session, graphs = self._session, self._project.graphs
        match name.split("/", 2):
            case ["summary"]:
                return self._summary()
            case ["days", text] if last := self._day(text):
                first = max(self._first, last - timedelta(days=PAGE_DAYS - 1))
                return read_days(session, graphs.values(), self._standing, first, last)
            case ["series", topic, workflow] if workflow in graphs.get(topic, ()):
                return read_series(session, graphs[topic][workflow], self._first)
            case ["growth", period] if period in _PERIODS:
                return read_growth(session, graphs.values(), self._first, _PERIODS[period])
        raise UsageError(f"The dashboard has no '{name}'.")

    def _day(self, text: str) -> date | None:
        """Any day may end a page, so that a page that was opened before midnight still works."""
        try:
            day = date.fromisoformat(text)
        except ValueError:
            return None
        return day if self._first <= day <= self._last else None

    @property
    def _pages(self) -> list[date]:
        """The last day of each page of the overview, the newest first."""
        return [
            self._last - timedelta(days=n) for n in range(0, (self._last - self._first).days + 1, PAGE_DAYS)
        ]

    @cached_property
    def _standing(self) -> Standing:
        return read_standing(self._session, self._project, self._now)

    def _summary(self) -> dict[str, Any]:
        return {
            "as_of": self._now.isoformat(timespec="seconds"),
            "first": self._first,
            "last": self._last,
            "pages": self._pages,
            "topics": [self._topic(graph) for graph in self._project.graphs.values()],
            "verdict": judge_night(self._session, self._project, self._standing, self._last),
        }

    def _topic(self, graph: Graph) -> dict[str, Any]:
        workflows = sorted(graph.values(), key=lambda w: (not w.is_layer, w.subtopic if w.is_layer else ""))
        return {
            "name": graph.topic.name,
            "tables": sorted(graph.topic.tables),
            "workflows": [{"name": w.name, "kind": w.kind, "subtopic": w.subtopic} for w in workflows],
        }
