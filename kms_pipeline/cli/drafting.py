"""A first feed: start a project, draft a table, and see how a file would be read."""

import io
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, TableArgument, read_day
from kms_pipeline.spec.errors import KmsError, UsageError

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: this folder.")] = None,
    project: ProjectOption = None,
) -> None:
    """Start a project. Files that exist are kept."""
    from kms_pipeline.drafting.project import start_project
    from kms_pipeline.spec.project import project_root

    root = project_root(folder or project)
    with _writing():
        made = start_project(root)
    print(f"Created in {root}: {', '.join(made)}" if made else f"{root} is a project already.")
    change = "" if root == Path.cwd().resolve() else f"cd {shlex.quote(str(folder or root))} && "
    print(f"Next: {change}kms add TOPIC TABLE --file FILE")


@app.command()
def add(
    topic: str,
    table: str,
    file: Annotated[Path | None, typer.Option(metavar="FILE", help="One of the table's deliveries.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="SCHEMA.TABLE", help="Take columns and key from this table.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    project: ProjectOption = None,
) -> None:
    """Draft a table's spec from a file, or from a table in the warehouse."""
    from kms_pipeline.drafting.columns import draft_columns
    from kms_pipeline.drafting.pattern import Feed, feed_of
    from kms_pipeline.drafting.project import write_schemas
    from kms_pipeline.drafting.topic_file import Draft, add_table
    from kms_pipeline.spec.format import Format
    from kms_pipeline.spec.project import load_project

    for name in (topic, table):
        if not re.fullmatch("[a-z][a-z0-9_]{0,62}", name):
            raise UsageError(f"'{name}' is no valid name. Use up to 63 of a-z, 0-9 and _, a letter first.")
    loaded = load_project(project)
    if topic in loaded.graphs and table in loaded.graphs[topic].topic.tables:
        raise UsageError(
            f"The table {topic}/{table} exists. Edit it in its topic's file, or choose another name."
        )
    path = _existing(file) if file else None
    notes: list[str] = []
    if like:
        from kms_pipeline.drafting.like import draft_like
        from kms_pipeline.sql.connection import Warehouse

        with closing(Warehouse(loaded)) as warehouse, warehouse.session() as session:
            columns, key = draft_like(session, like)
    elif path:
        columns, key, notes = draft_columns(path, Format(sheet=sheet))
    else:
        raise UsageError("Give --file FILE or --like SCHEMA.TABLE to draft the table from.")
    source = loaded.graphs[topic].topic.source if topic in loaded.graphs else None
    source = source if isinstance(source, str) else "deliveries"
    feed = feed_of(path) if path else Feed(loaded.root / source, f"{table}_{{date:%Y%m%d}}.csv")
    if path and not feed.days:
        notes.append(
            f"No date was found in the name {path.name}, so it is a reference file, which loads whenever it has "
            "changed. If each day has a file of its own, put the day into 'file', as in {date:%y%m%d}. "
            "If earlier days need its rows, give it an earlier 'start'."
        )
    with _writing():
        written, text = add_table(loaded, topic, Draft(table, feed, columns, key, bool(like), sheet))
        write_schemas(loaded.root)
    _say("\n".join([f"Added to {written.relative_to(loaded.root)}:\n\n{text}", *notes]))
    print(f"Next: kms preview {topic}/{table} {shlex.quote(str(file or 'FILE'))}, then kms run")


@app.command()
def preview(
    table: TableArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    day: Annotated[
        str | None,
        typer.Option(
            "--day", metavar="DAY", help="Default: the day in the file's name, else the last due day."
        ),
    ] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> None:
    """Print a file's typed rows as CSV, and its rejects on standard error. Needs no database."""
    from kms_pipeline.drafting.pattern import day_in
    from kms_pipeline.drafting.preview import Preview
    from kms_pipeline.spec.project import load_project

    stage = load_project(project).table(table)
    path = _existing(file)
    named = read_day(day) if day else day_in(path, stage.table.file or "")
    shown = Preview(path, stage, named or stage.topic.last_due_day(datetime.now(UTC)))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Rows are data, whatever the locale can show.
    if as_json:
        shown.write_json(sys.stdout)
    else:
        shown.write_csv(sys.stdout, sys.stderr)
    if shown.rejected:
        from kms_pipeline.quality.limits import check_rejects

        try:
            check_rejects(stage, shown.rejected, shown.good + shown.rejected, 0)
        except KmsError:
            raise KmsError(
                f"{path.name} would not load: more rows are rejected than 'max_rejects' allows."
            ) from None


def _say(text: str) -> None:
    """A header may hold letters that the locale lacks."""
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _existing(file: Path) -> Path:
    """Absolute, but under the name that was given, which a link's target need not have."""
    if not file.is_file():
        raise UsageError(f"{file} is {'a folder' if file.is_dir() else 'no file'}. Name one delivery.")
    return file.parent.resolve() / file.name


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KmsError(f"Cannot write {error.filename}: {error.strerror}.") from None
