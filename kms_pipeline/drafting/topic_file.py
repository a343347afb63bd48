"""Writes a drafted table into its topic's file, and leaves the rest of that file as it is."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import yaml

from kms_pipeline.drafting.columns import DraftColumn
from kms_pipeline.drafting.pattern import Feed
from kms_pipeline.drafting.project import TOPIC_SCHEMA, schema_line
from kms_pipeline.spec.calendar import Calendar
from kms_pipeline.spec.document import Document
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import Project, load_project
from kms_pipeline.spec.topic import Topic
from kms_pipeline.storage.patterns import globs_of

_TYPED_BY_EDITORS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


@dataclass(frozen=True)
class Draft:
    name: str
    feed: Feed
    columns: Sequence[DraftColumn]
    key: Sequence[str]
    is_key_certain: bool
    options: Mapping[str, Any]
    """Further options of the table, as a spec has them."""


def add_table(project: Project, topic: str, draft: Draft) -> tuple[Path, str]:
    """The topic's file, and the text that was added to it."""
    if topic in project.graphs:
        path = _file_of(project, topic)
        before = path.read_bytes()
        added = _table(draft, project.root, project.graphs[topic].topic)
        after = _inserted(before, added, path.name)
    else:
        path, before = project.root / "topics" / f"{topic}.yaml", None
        if path.exists():
            raise UsageError(
                f"topics/{path.name} holds another topic. Rename that file, or choose another name."
            )
        added = _topic(topic, draft, project.root)
        after = added.encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(after)
    try:
        load_project(project.root)
    except UsageError as error:
        path.unlink() if before is None else path.write_bytes(before)
        raise UsageError(f"Nothing was added, because the result would be wrong: {error}") from None
    return path, added


def _file_of(project: Project, topic: str) -> Path:
    paths = (p for p in (project.root / "topics").glob("[!.]*") if p.suffix.lower() in (".yaml", ".yml"))
    return next(path for path in paths if Document(path, project.root).validate(Topic).name == topic)


def _topic(name: str, draft: Draft, root: Path) -> str:
    feed, calendar = draft.feed, draft.feed.calendar
    current = calendar.at(datetime.now(UTC))
    is_early = feed.every == "day" and bool(feed.starts) and feed.starts[-1].date() >= current
    last_due = current if is_early else calendar.previous(current)
    first = calendar.period(feed.starts[0]) if feed.starts else last_due
    lines = [
        schema_line(f"../{TOPIC_SCHEMA}"),
        f"topic: {_scalar(name)}",
        *(
            [f"every: {feed.every}  # From the files' names. Each is due when its {feed.every} has ended."]
            * (feed.every != "day")
        ),
        f"start: {first}",
        *(["lag: 0  # A day's file comes on that same day."] if is_early else []),
        f"source: {_scalar(_source(draft.feed.folder, root))}",
        "",
        "tables:",
        *(f"  {line}" for line in _lines(draft, calendar, last_due, [])),
    ]
    return "\n".join(lines) + "\n"


def _table(draft: Draft, root: Path, topic: Topic) -> str:
    feed, calendar = draft.feed, topic.calendar
    last_due = topic.last_due_day(datetime.now(UTC))
    # Two periods could lie on either side of a month's end, and have a monthly file each.
    names = globs_of(feed.pattern, calendar.between(topic.start, calendar.next(topic.start, 2)))
    finds_all = all(
        globs_of(feed.pattern, [calendar.period(one)]) == globs_of(feed.pattern, [one]) for one in feed.starts
    )
    if feed.starts and feed.every != calendar.every and (len(set(names)) < len(names) or not finds_all):
        raise UsageError(
            f"These files come every {feed.every}, but the topic '{topic.name}' has 'every: {calendar.every}'. "
            "Add the table to a new topic."
        )
    own = []
    if isinstance(topic.source, str) and (root / topic.source).resolve() != feed.folder.resolve():
        own.append(f"source: {_scalar(_source(feed.folder, root))}")
    if (start := calendar.period(feed.starts[0]) if feed.starts else last_due) > topic.start:
        own.append(f"start: {start}")
    return "\n".join(_lines(draft, calendar, last_due, own)) + "\n"


def _lines(draft: Draft, calendar: Calendar, last_due: date, own: list[str]) -> list[str]:
    options = [f"file: {_scalar(draft.feed.pattern)}", *own]
    if (days := draft.feed.days(calendar, last_due)) == ["any"]:
        options.append(
            f"days: any  # Skips each {calendar.every} with no file. If one must always come, remove this line."
        )
    elif days:
        options.append(f"days: {_list(days)}")
    options += [f"{name}: {_value(value)}" for name, value in draft.options.items() if value]
    if not draft.key:
        options.append(
            "# No key was found, so rows are only appended. To update them, give key and delivery."
        )
    else:
        options.append(f"key: {_list(draft.key)}" + "  # A guess: check it." * (not draft.is_key_certain))
        options.append(
            "delivery: delta  # New and changed rows. With 'full', keys that a file lacks are deleted."
            if not draft.feed.is_reference_file
            else "delivery: full  # Keys that the file lacks are deleted. With 'delta', they stay."
        )
    options += ["columns:", *(f"  {_column(column)}" for column in draft.columns)]
    return [f"{_scalar(draft.name)}:", *(f"  {option}" for option in options)]


def _column(column: DraftColumn) -> str:
    options = [f"type: {_scalar(column.type)}"]
    options += [f"from: {_list([column.header])}"] if column.header else []
    options += [f"position: {column.position}"] if column.position else []
    options += ["required: true"] if column.required else []
    value = f"{{{', '.join(options)}}}" if len(options) > 1 else column.type
    return f"{_scalar(column.name)}: {value}" + (f"  # {column.remark}" if column.remark else "")


def _source(folder: Path, root: Path) -> str:
    return (folder.relative_to(root) if folder.is_relative_to(root) else folder).as_posix()


def _scalar(text: str) -> str:
    if re.fullmatch(r"[^\W\d]([\w./ -]*\w)?", text) and text.lower() not in _TYPED_BY_EDITORS:
        return text
    text = re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", text)
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_value(one)}' for name, one in value.items())}}}"
    return (
        _scalar(value)
        if isinstance(value, str)
        else _list(value)
        if isinstance(value, list)
        else json.dumps(value)
    )


def _list(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_scalar, texts))}]"


def _inserted(content: bytes, table: str, name: str) -> bytes:
    """After the last table, and above the comments that lead to the next option."""
    by_hand = UsageError(
        f"topics/{name} has a form that cannot be added to. Put this under 'tables':\n{table}"
    )
    root = yaml.compose(content, Loader=yaml.BaseLoader)
    if not isinstance(root, yaml.MappingNode) or root.flow_style or b"\0" in content:
        raise by_hand
    options = {key.value: (key, value) for key, value in root.value}
    gap: list[bytes]
    line_end = b"\r\n" if b"\r\n" in content else b"\n"
    lines = (content if content.endswith(b"\n") else content + line_end).splitlines(keepends=True)
    margin = root.value[0][0].start_mark.column
    if "tables" not in options:
        lines += [line_end, b" " * margin + b"tables:" + line_end]
        at, indent, gap = len(lines), margin + 2, []
    else:
        key, tables = options["tables"]
        if getattr(tables, "flow_style", False) and tables.value:
            raise by_hand
        if not tables.value:
            lines[key.start_mark.line] = re.sub(rb" *\{ *\}", b"", lines[key.start_mark.line], count=1)
        later = [
            other.start_mark.line for other, _ in root.value if other.start_mark.line > key.start_mark.line
        ]
        at = min(later, default=len(lines))
        while re.match(rb"\s*$|\.\.\.\s| {0,%d}#" % margin, lines[at - 1]):
            at -= 1
        indent, gap = (tables.value[0][0].start_mark.column, [line_end]) if tables.value else (margin + 2, [])
    lines[at:at] = gap + [b" " * indent + line + line_end for line in table.encode().splitlines()]
    return b"".join(lines)
