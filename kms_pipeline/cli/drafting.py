"""A first feed: start a project, draft a table, and see how a file would be read."""

import io
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, TableArgument, read_periods
from kms_pipeline.spec.errors import DeliveryError, KmsError, UsageError

if TYPE_CHECKING:
    from kms_pipeline.drafting.preview import Preview
    from kms_pipeline.spec.workflows import Workflow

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


def _reading(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="How the file is read")


@app.command()
def add(
    topic: str,
    table: str,
    file: Annotated[Path | None, typer.Option(metavar="FILE", help="One of the table's deliveries.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="SCHEMA.TABLE", help="Take columns and key from this table.")
    ] = None,
    convert: Annotated[str | None, _reading("COMMAND", "A program that the file goes through first.")] = None,
    member: Annotated[str | None, _reading("NAME", "The file inside a zip.")] = None,
    sheet: Annotated[str | None, _reading("NAME", "The sheet of a workbook.")] = None,
    records: Annotated[
        str | None, _reading("PATH", "The path to the rows, or a pattern for their lines.")
    ] = None,
    encoding: Annotated[str | None, _reading("NAME", "Such as cp1250 or shift_jis.")] = None,
    delimiter: Annotated[str | None, _reading("CHAR", "Between fields. For a tab: tab.")] = None,
    quote: Annotated[str | None, _reading("CHAR", "Around fields. For none: ''.")] = None,
    escape: Annotated[str | None, _reading("CHAR", "Before a quote in a value.")] = None,
    decimal: Annotated[str | None, _reading("MARK", "A point or a comma.")] = None,
    date_order: Annotated[str | None, _reading("ORDER", "dmy or mdy.")] = None,
    null_values: Annotated[
        list[str] | None, _reading("TEXT", "A text that means null. It may be repeated.")
    ] = None,
    header: Annotated[bool | None, _reading("", "Whether there is a header.", "--header/--no-header")] = None,
    header_rows: Annotated[int | None, _reading("N", "The rows of the header.")] = None,
    skip_rows: Annotated[int | None, _reading("N", "The lines above the header.")] = None,
    skip_footer: Annotated[int | None, _reading("N", "The rows of a footer.")] = None,
    project: ProjectOption = None,
) -> None:
    """Draft a table's spec from a file, or from a table in the warehouse."""
    arguments = dict(locals())
    from kms_pipeline.drafting.pattern import Feed, feed_of
    from kms_pipeline.drafting.project import write_schemas
    from kms_pipeline.drafting.topic_file import Draft, add_table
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
    options, notes = _file_options(arguments), list[str]()
    if like:
        from kms_pipeline.drafting.like import draft_like
        from kms_pipeline.sql.connection import Warehouse

        with closing(Warehouse(loaded)) as warehouse, warehouse.session() as session:
            columns, key, has_history = draft_like(session, like)
        options["history"] = has_history and bool(key)
        if has_history:
            notes.append(
                "valid_from and valid_to were left out, as 'history: true' keeps them itself. If the files say when a "
                "version begins, declare that column and write history: {valid_from: COLUMN}."
                + " It needs the 'key' that tells which rows are versions of each other."
                * (not key)
            )
    elif path:
        from kms_pipeline.drafting.file import FileDraft

        drafted = FileDraft(path, loaded.root, options)
        try:
            drafted.complete()
        except DeliveryError as error:
            raise DeliveryError(_with_flags(str(error))) from None
        columns, key, notes = drafted.columns, drafted.key, list(map(_with_flags, drafted.notes))
    else:
        raise UsageError("Give --file FILE or --like SCHEMA.TABLE to draft the table from.")
    source = loaded.graphs[topic].topic.source if topic in loaded.graphs else None
    source = source if isinstance(source, str) else "deliveries"
    feed = feed_of(path) if path else Feed(loaded.root / source, f"{table}_{{date:%Y%m%d}}.csv")
    if path and feed.is_reference_file:
        notes.append(
            f"No date was found in the name {path.name}, so it is a reference file, which loads whenever it has "
            "changed. If each day has a file of its own, put the day into 'file', as in {date:%y%m%d}. "
            "If earlier days need its rows, give it an earlier 'start'."
        )
    if any("--" in note for note in notes):
        notes.append("To draft it again with a flag, first take the table out of that file.")
    with _writing():
        written, text = add_table(loaded, topic, Draft(table, feed, columns, key, bool(like), options))
        write_schemas(loaded.root)
    _say("\n".join([f"Added to {written.relative_to(loaded.root)}:\n\n{text}", *feed.notes, *notes]))
    if path:
        try:
            rows = _preview_of(loaded.root, f"{topic}/{table}", path, None)[1].first_rows()
            _say(f"{chr(10) * bool(notes or feed.notes)}The first rows, as they will load:\n\n{rows}")
        except DeliveryError as error:
            _say(f"As drafted, the file would not load: {error}")
    print(f"Next: kms preview {topic}/{table} {shlex.quote(str(file or 'FILE'))}, then kms run")


def _file_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """The flags of `add` as a spec has them."""
    from pydantic import ValidationError

    from kms_pipeline.spec.file_options import FileOptions
    from kms_pipeline.spec.format import Format

    format_ = {name: arguments[name] for name in Format.model_fields if arguments[name] not in (None, [])}
    try:
        options = {
            "convert": shlex.split(arguments["convert"] or ""),
            "records": arguments["records"],
            "format": format_,
        }
        FileOptions.model_validate(options)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        flag = f"--{str(error['loc'][-1]).replace('_', '-')}: " * (error["loc"] != ("format",))
        raise UsageError(flag + error["msg"].removeprefix("Value error, ")) from None
    except ValueError as error:
        raise UsageError(f"--convert: {error}") from None
    return options


def _with_flags(message: str) -> str:
    """A reader's advice names options of the spec, which does not exist yet."""

    def flag(match: re.Match[str]) -> str:
        if match["program"]:
            return f"--convert '{match['program'].replace(',', '')}'"
        return f"--{(match['option'] or 'records').replace('_', '-')} {match['value'] or match['path']}"

    advice = r"format: \{(?P<option>\w+): (?P<value>.+?)\}"
    advice += r"|convert: \[(?P<program>.+?)\]|records: (?P<path>\".+?\"|PATH)"
    message = re.sub(rf"(?:(?<=[gG]ive )the table )?(?:{advice})", flag, message)
    return message.replace("--header false", "--no-header")


def _preview_of(
    project: Path | None, table: str, file: Path, day: str | None
) -> tuple["Workflow", "Preview"]:
    from kms_pipeline.drafting.pattern import period_in
    from kms_pipeline.drafting.preview import Preview
    from kms_pipeline.spec.project import load_project

    stage = load_project(project).table(table)
    topic, path = stage.topic, _existing(file)
    named = read_periods(topic, day)[0] if day else period_in(path, stage.table.file or "", topic.calendar)
    return stage, Preview(path, stage, named or topic.last_due_day(datetime.now(UTC)))


@app.command()
def preview(
    table: TableArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    day: Annotated[
        str | None,
        typer.Option(
            "--day",
            metavar="DAY",
            help="A day or period. Default: the one in the file's name, else the last that is due.",
        ),
    ] = None,
    for_spreadsheet: Annotated[
        bool,
        typer.Option("--for-spreadsheet", help="Put an apostrophe before text that could run as a formula."),
    ] = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> None:
    """Print a file's typed rows as CSV, and its rejects on standard error. Needs no database."""
    stage, shown = _preview_of(project, table, file, day)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Rows are data, whatever the locale can show.
    if as_json:
        shown.write_json(sys.stdout)
    else:
        shown.write_csv(sys.stdout, sys.stderr, for_spreadsheet=for_spreadsheet)
    if rejected := shown.rejected - shown.possible_deletions:
        from kms_pipeline.quality.limits import LimitError, check_rejects

        try:
            check_rejects(stage, rejected, shown.good + shown.rejected, 0)
        except LimitError:
            raise KmsError(
                f"{file.name} would not load: more rows are rejected than 'max_rejects' allows."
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
