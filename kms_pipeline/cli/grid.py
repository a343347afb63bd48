"""The grid of `kms status`: one sign for each workflow and period."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from itertools import groupby

import typer

from kms_pipeline.alerts.diagnosis import Diagnosis
from kms_pipeline.cli.words import COLOURS, spans, tell
from kms_pipeline.spec.calendar import Calendar, first_day, spell
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.state.log import Step

_SIGNS = {
    "success": "#",
    "skipped": "-",
    "due": ".",
    "stale": "s",
    "not_repeated": "n",
    "running": ">",
    "waiting": "w",
    "late": "L",
    "failed": "F",
    "blocked": "b",
}
_WORST_FIRST = ("failed", "late", "running", "waiting", "blocked", "stale", "due", "not_repeated", "success")
_COLOURS = COLOURS | {"not_repeated": "yellow"}
# The width of a column, the layout of its heading, and the layout of a line above for the larger unit.
_COLUMNS = {
    "hour": (3, "%H", "%b %d"),
    "day": (3, "%d", ""),
    "week": (4, "%d", "%b"),
    "month": (4, "%b", "%Y"),
    "quarter": (3, "Q%q", "%Y"),
    "year": (5, "%Y", ""),
}
_HOURS_BY_WORKFLOW = 24


def print_grid(graph: Graph, periods: list[date], cells: Mapping[Step, Diagnosis], *, paused: bool) -> None:
    """An hourly topic shows its workflows for the newest hours only, and then one line for each day."""
    topic, calendar = graph.topic, graph.topic.calendar
    title = spans(periods, calendar) or f"starts on {calendar.label(topic.start)}"
    remark = (
        " (disabled)" * (not topic.enabled)
        + " (rewound: its sensor is paused until the next kms run)" * paused
    )
    typer.secho(f"{topic.name}  {title}{remark}", bold=True)
    is_long = topic.every == "hour" and len(periods) > _HOURS_BY_WORKFLOW
    newest = periods[-_HOURS_BY_WORKFLOW:] if is_long else periods
    margin, width = max(*map(len, graph), 14 * is_long), _COLUMNS[topic.every][0]
    _print_headings(calendar, newest, margin)
    for workflow in sorted(graph.values(), key=lambda w: (not w.is_layer, w.subtopic if w.is_layer else "")):
        states = (cell.state if (cell := cells.get((workflow, day))) else "" for day in newest)
        typer.echo(f"  {workflow.name:{margin}} {_signs(states, width)}")
    if is_long:
        tell(f"  {'all workflows':{margin}} {''.join(f'{hour:3}' for hour in range(24))}")
        for day, hours in groupby(periods, first_day):
            by_clock: list[set[str]] = [set() for _ in range(24)]
            for hour in hours:
                by_clock[int(spell(hour, "%H"))] |= {
                    cells[w, hour].state for w in graph.values() if (w, hour) in cells
                }
            typer.echo(f"  {f'{day:%a} {day}':{margin}} {_signs(map(_worst, by_clock), width)}".rstrip())
    tell()


def print_legend(states: Collection[str]) -> None:
    tell("  ".join(f"{sign} {state.replace('_', ' ')}" for state, sign in _SIGNS.items() if state in states))


def _print_headings(calendar: Calendar, periods: Sequence[date], margin: int) -> None:
    width, layout, larger = _COLUMNS[calendar.every]
    if larger and periods:
        units = [(unit, len(list(own)) * width) for unit, own in groupby(spell(p, larger) for p in periods)]
        line = "".join(f" {unit if len(unit) < room else ''}".ljust(room) for unit, room in units)
        tell(f"  {'':{margin}} {line}".rstrip())
    names = (spell(period, layout).removeprefix("0") for period in periods)
    tell(f"  {'':{margin}} {''.join(name.rjust(width) for name in names)}")


def _signs(states: Iterable[str], width: int) -> str:
    return "".join(
        typer.style(_SIGNS.get(state, "").rjust(width), fg=_COLOURS.get(state)) for state in states
    )


def _worst(states: Collection[str]) -> str:
    return next((state for state in (*_WORST_FIRST, "skipped") if state in states), "")
