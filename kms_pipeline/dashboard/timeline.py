"""The topics that share a calendar, and how their periods are divided into pages."""

from dataclasses import dataclass
from datetime import date, datetime

from kms_pipeline.alerts.situation import first_shown
from kms_pipeline.spec.calendar import Calendar, first_day
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph

# The periods on a page. Hours are counted by whole days.
_PAGE = {"hour": 7, "day": 28, "week": 13, "month": 12, "quarter": 12, "year": 10}


@dataclass(frozen=True)
class Timeline:
    graphs: list[Graph]
    calendar: Calendar
    first: date
    last: date

    @property
    def route(self) -> str:
        """The name of a page's data is this, a slash, and the page's last period."""
        return "days" if self.calendar.every == "day" else f"periods/{self.graphs[0].topic.name}"

    @property
    def pages(self) -> list[date]:
        """The last period of each page, the newest first."""
        pages = [self.last]
        while (first := self.page_start(pages[-1])) > self.first:
            pages.append(self.calendar.previous(first))
        return pages

    def page_start(self, last: date) -> date:
        return first_shown(self.calendar, self.first, last, _PAGE[self.calendar.every])

    def read(self, text: str) -> date | None:
        """Any period may end a page, so that a page that was opened before midnight still works."""
        try:
            period = self.calendar.read(text)[1]
        except (ValueError, OverflowError):
            return None
        return period if self.first <= period <= self.last else None


def timelines_of(project: Project, now: datetime, days: int | None) -> list[Timeline]:
    """The shortest periods come first. `days` limits how far each timeline looks back from its end."""
    groups: dict[str, list[Graph]] = {}
    for graph in sorted(project.graphs.values(), key=lambda graph: list(_PAGE).index(graph.topic.every)):
        groups.setdefault(graph.topic.calendar.identity, []).append(graph)
    timelines = []
    for graphs in groups.values():
        calendar, last = graphs[0].topic.calendar, max(graph.topic.last_due_day(now) for graph in graphs)
        first = min(last, *(graph.topic.start for graph in graphs))
        if days:
            cut = first_shown(Calendar("day", calendar.zone), first_day(first), calendar.last_day(last), days)
            first = max(first, calendar.period(cut))
        timelines.append(Timeline(graphs, calendar, first, last))
    return timelines
