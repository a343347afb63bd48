"""Text for a terminal: tables, spans of days, and delivered text with its control characters escaped."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from zoneinfo import ZoneInfo

import typer

from kms_pipeline.spec.calendar import Calendar, Hour
from kms_pipeline.spec.workflows import Workflow

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_DAYS = Calendar("day", ZoneInfo("UTC"))

COLOURS = {
    "success": "green",
    "failed": "red",
    "late": "red",
    "blocked": "yellow",
    "stale": "yellow",
    "waiting": "blue",
    "running": "blue",
}


def harmless(value: object) -> str:
    """Control characters are shown, not obeyed."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], "" if value is None else str(value))


def tell(line: str = "", colour: str | None = None, *, err: bool = False) -> None:
    typer.secho(harmless(line), fg=colour, err=err)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut or wrapped. Numbers align to the right."""
    values = list(rows)
    texts = [[harmless(_spelled(cell)) for cell in row] for row in [header, *values]]
    widths = [min(max(map(len, column)), 60) for column in zip(*texts, strict=True)]
    right = [any(type(row[i]) in (int, float, Decimal) for row in values) for i in range(len(header))]
    for number, row in enumerate(texts):
        cells = (text.rjust(w) if r else text.ljust(w) for text, w, r in zip(row, widths, right, strict=True))
        typer.secho("  ".join(cells).rstrip(), bold=not number or None)


def _spelled(cell: object) -> object:
    """As SQL has it: true, and 0.00000001 in place of 1E-8."""
    if isinstance(cell, bool):
        return str(cell).lower()
    return f"{cell:f}" if isinstance(cell, Decimal) else cell


def spans(days: Iterable[date], calendar: Calendar | None = None) -> str:
    """As `--day` takes them: 2022-04-01..2022-04-03, 2022-04-07. Without a calendar they are days or hours."""
    runs: list[list[date]] = []
    for day in sorted(set(days)):
        calendar = calendar or (Calendar("hour", day.zone) if isinstance(day, Hour) else _DAYS)
        if runs and calendar.next(runs[-1][1]) == day:
            runs[-1][1] = day
        else:
            runs.append([day, day])
    label = (calendar or _DAYS).label
    shown = [label(first) if first == last else f"{label(first)}..{label(last)}" for first, last in runs]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:6], f"... ({len(shown) - 7} more)", shown[-1]])


def path_of(workflow: Workflow) -> str:
    return f"{workflow.topic.name}/{workflow.name}"


def by_workflow(steps: Iterable[tuple[Workflow, date]]) -> dict[Workflow, list[date]]:
    days: dict[Workflow, list[date]] = {}
    for workflow, day in steps:
        days.setdefault(workflow, []).append(day)
    return days


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
