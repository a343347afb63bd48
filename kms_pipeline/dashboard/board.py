"""The data behind the views, by name. The server reads one name for each request, and a report all of them."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from kms_pipeline.alerts.situation import Situation
from kms_pipeline.dashboard.contents import columns_of, read_column
from kms_pipeline.dashboard.days import read_days
from kms_pipeline.dashboard.growth import read_growth
from kms_pipeline.dashboard.series import read_series
from kms_pipeline.dashboard.timeline import Timeline, timelines_of
from kms_pipeline.dashboard.trace import keyed_tables
from kms_pipeline.dashboard.verdict import read_verdict
from kms_pipeline.planning.planner import Planner
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import migrate

_SPANS = {"30": 30, "90": 90, "365": 365, "all": None}


class Board:
    def __init__(
        self,
        session: Session,
        project: Project,
        days: int | None = None,
        *,
        sensors_are_starting: bool = False,
    ) -> None:
        """`days` limits how far it looks back."""
        migrate(session)
        self._session, self._project, self._now = session, project, datetime.now(UTC)
        self._timelines, self._starting = timelines_of(project, self._now, days), sensors_are_starting
        self._firsts = {g.topic.name: line.first for line in self._timelines for g in line.graphs}

    @cached_property
    def situation(self) -> Situation:
        planner = Planner(self._session, self._project, self._project.graphs.values(), now=self._now)
        return Situation(planner, sensors_are_starting=self._starting)

    def names(self) -> list[str]:
        graphs = self._project.graphs
        return [
            "summary",
            *(f"{line.route}/{last}" for line in self._timelines for last in line.pages),
            *(f"series/{topic}/{workflow}" for topic, graph in graphs.items() for workflow in graph),
            *(
                f"contents/{topic}/{table}/{column}"
                for topic, graph in graphs.items()
                for table in graph.topic.tables
                for column in columns_of(graph[f"stage/{table}"])
            ),
            *(f"growth/{span}" for span in _SPANS),
        ]

    def read(self, name: str) -> dict[str, Any]:
        session, graphs = self._session, self._project.graphs
        match name.split("/", 2):
            case ["summary"]:
                return self._summary()
            case ["keys"]:
                return keyed_tables(self._project)
            case ["series", topic, workflow] if workflow in graphs.get(topic, ()):
                return read_series(session, graphs[topic][workflow], self._firsts[topic])
            case ["contents", topic, path] if topic in graphs:
                table, _, column = path.partition("/")
                if (stage := graphs[topic].get(f"stage/{table}")) and column in columns_of(stage):
                    return read_column(session, stage, column, self._firsts[topic])
            case ["growth", span] if span in _SPANS:
                return read_growth(session, graphs.values(), self._firsts, _SPANS[span])
        route, _, text = name.rpartition("/")
        for line in self._timelines:
            if line.route == route and (last := line.read(text)):
                return read_days(self.situation, line, last)
        raise UsageError(f"The dashboard has no '{name}'.")

    def _summary(self) -> dict[str, Any]:
        """`first`, `last` and `pages` at the top are those of the daily topics, if there are any."""
        timelines, today = [_timeline(line) for line in self._timelines], self._now.date()
        daily = min(timelines, key=lambda line: line["every"] != "day", default=None)
        daily = daily or {"first": today, "last": today, "pages": [today]}
        return {
            "as_of": self._now.isoformat(timespec="seconds"),
            **{key: daily[key] for key in ("first", "last", "pages")},
            "timelines": timelines,
            "topics": [_topic(graph) for graph in self._project.graphs.values()],
            "verdict": read_verdict(self.situation),
        }


def _timeline(line: Timeline) -> dict[str, Any]:
    return {
        "every": line.calendar.every,
        "zone": str(line.calendar.zone),
        "topics": [graph.topic.name for graph in line.graphs],
        **{key: getattr(line, key) for key in ("route", "first", "last", "pages")},
    }


def _topic(graph: Graph) -> dict[str, Any]:
    topic = graph.topic
    workflows = sorted(graph.values(), key=lambda w: (not w.is_layer, w.subtopic if w.is_layer else ""))
    return {
        "name": topic.name,
        "every": topic.every,
        "tables": sorted(topic.tables),
        "profiled": {name: columns_of(graph[f"stage/{name}"]) for name in topic.tables},
        "refreshed_whole": [
            name for name, t in topic.tables.items() if t.refined and t.refined.refresh == "all"
        ],
        "workflows": [
            {"name": w.name, "kind": w.kind, "subtopic": w.subtopic, "enabled": w.enabled} for w in workflows
        ],
    }
