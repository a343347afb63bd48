"""Writes the example's project into a folder, or brings it up to date."""

import json
import re
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

from kms_pipeline.demo.sender import Sender
from kms_pipeline.demo.story import DAYS, MONTHS, ZONE, Event, Story
from kms_pipeline.spec.errors import UsageError

DEFAULT_DAYS = 21
MAX_DAYS = 3650
TEMPLATE = Path(__file__).parent / "project"
MARKER = ".kms-example.json"


@dataclass(frozen=True)
class Example:
    first_day: date
    last_day: date
    events: tuple[Event, ...]
    """The errors and oddities that are planted in the files, by day."""


def write_example(folder: Path, *, days: int = DEFAULT_DAYS, last_day: date | None = None) -> Example:
    """In a folder that holds the example already, the first day and every file that exists stay."""
    if not 1 <= days <= MAX_DAYS:
        raise UsageError(f"The example takes 1 to {MAX_DAYS} days, not {days}.")
    last_day = last_day or DAYS.previous(datetime.now(ZONE).date())
    try:
        story = _stored_story(folder) or _start(folder, Story(DAYS.previous(last_day, days - 1), last_day))
        last_day = max(last_day, story.first_end)
        _write_project(folder, story)
        sender = Sender(story, _stations())
        present = {path.name for path in (folder / "deliveries").iterdir()}
        for day in DAYS.between(story.first_day, last_day):
            for name, content in sender.files(day, without=present).items():
                _add(folder / "deliveries" / name, content)
        for month in MONTHS.between(story.first_month, MONTHS.period(last_day)):
            _add(folder / "deliveries" / f"budget_{month:%Y%m}.csv", sender.budget(month))
    except OSError as error:
        raise UsageError(f"Cannot write the example to {folder}: {error.strerror}.") from None
    events = tuple(event for event in story.events if event.day <= last_day)
    return Example(story.first_day, last_day, events)


def _stored_story(folder: Path) -> Story | None:
    if not (folder / MARKER).exists():
        return None
    try:
        stored = json.loads((folder / MARKER).read_bytes())
        return Story(date.fromisoformat(stored["first_day"]), date.fromisoformat(stored["first_end"]))
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{folder / MARKER} is damaged. Write the example to a new folder.") from None


def _start(folder: Path, story: Story) -> Story:
    if folder.exists() and any(path.name != ".kms" for path in folder.iterdir()):
        raise UsageError(f"{folder} is not empty, and it is not the example. Name a new or empty folder.")
    # First of all, so that a folder whose writing was interrupted is still known as the example.
    stored = {"first_day": str(story.first_day), "first_end": str(story.first_end)}
    _add(folder / MARKER, json.dumps(stored).encode())
    return story


def _write_project(folder: Path, story: Story) -> None:
    for path in TEMPLATE.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            content = path.read_bytes()
            start = MONTHS.label(story.first_month) if b"every: month" in content else story.first_day
            content = re.sub(rb"(?m)^start: \S+", f"start: {start}".encode(), content)
            _add(folder / path.relative_to(TEMPLATE), content)


def _stations() -> list[str]:
    lines = (TEMPLATE / "deliveries" / "bahnhoefe.csv").read_text("utf-8").splitlines()
    return [line.partition(";")[0] for line in lines[1:]]


def _add(path: Path, content: bytes) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)
