"""`kms validate`: checks the specs and, on request, all that the first load will need."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, print_json
from kms_pipeline.cli.words import count, tell
from kms_pipeline.spec.errors import KmsError, SpecError, TransientError, UsageError
from kms_pipeline.spec.project import Project, load_project
from kms_pipeline.spec.secrets import redact

if TYPE_CHECKING:
    from kms_pipeline.sources.base import Source

app = typer.Typer()

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}
_NEWEST_PERIODS = 7


@dataclass(frozen=True)
class Check:
    subject: str
    status: Literal["ok", "warning", "error"]
    message: str = ""


@app.command()
def validate(
    warehouse: Annotated[
        bool,
        typer.Option("--warehouse", help="Also check the server, the role, each source and the archive."),
    ] = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the specs, with no database unless --warehouse is given."""
    try:
        loaded = load_project(project)
        warnings = _warnings(loaded)
    except UsageError as error:
        if not as_json:
            raise
        print_json({"valid": False, "topics": {}, "errors": _errors_of(error), "warnings": [], "checks": []})
        raise typer.Exit(error.exit_status) from None
    checks = _checks(loaded) if warehouse else iter(())
    is_valid = (_print_as_json if as_json else _print_as_text)(loaded, warnings, checks)
    raise typer.Exit(0 if is_valid else 1)


def _errors_of(error: UsageError) -> list[dict[str, object]]:
    if isinstance(error, SpecError):
        return [asdict(problem) for problem in error.problems]
    return [{"file": None, "line": None, "message": str(error)}]


def _warnings(project: Project) -> list[str]:
    """What is allowed but probably not meant. It also raises for the errors that only a hub's project can have."""
    warnings = [remark for graph in project.graphs.values() for remark in graph.remarks]
    if project.settings.hub:
        from kms_pipeline.hub import admin

        warnings += admin.validate(project)
    return list(map(redact, warnings))


def _print_as_json(project: Project, warnings: list[str], pending: Iterator[Check]) -> bool:
    checks = list(pending)
    is_valid = all(check.status != "error" for check in checks)
    print_json(
        {
            "valid": is_valid,
            "topics": {name: list(graph) for name, graph in project.graphs.items()},
            "errors": [],
            "warnings": warnings,
            "checks": [asdict(check) for check in checks],
        }
    )
    return is_valid


def _print_as_text(project: Project, warnings: list[str], checks: Iterator[Check]) -> bool:
    for name, graph in project.graphs.items():
        tell(f"{name}: {count(len(graph.topic.tables), 'table')}, {count(len(graph), 'workflow')}")
    for warning in warnings:
        tell(f"Warning: {warning}", _COLOURS["warning"], err=True)
    no_topic = "There is no topic yet. Draft one with: kms add TOPIC TABLE --file F"
    tell("The specs are valid." if project.graphs else no_topic)
    statuses = []
    for check in checks:  # Each is shown when it is done, as a source that is down takes a while.
        tell(
            f"{check.status:8}{check.subject}{': ' * bool(check.message)}{check.message}",
            _COLOURS[check.status],
        )
        statuses.append(check.status)
    if statuses:
        errors = statuses.count("error")
        tell(f"{count(errors, 'check')} failed." if errors else "The project is ready to load.")
    return "error" not in statuses


def _checks(project: Project) -> Iterator[Check]:
    from kms_pipeline.storage.write_check import check_archive

    yield from _check_warehouse(project)
    yield from _check_sources(project)
    try:
        yield Check("archive", "ok", check_archive(project))
    except KmsError as error:
        yield Check("archive", "error", str(error))


def _check_warehouse(project: Project) -> Iterator[Check]:
    from kms_pipeline.hub.membership import check_instance
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.sql.requirements import describe_server, role_defects, server_defects
    from kms_pipeline.state.migrations import WAREHOUSE
    from kms_pipeline.state.topics import check_calendars

    try:
        with closing(Warehouse(project)) as warehouse, warehouse.session() as session:
            yield Check("connection", "ok", describe_server(session))
            for subject, find in (("server", server_defects), ("role", role_defects)):
                defects = list(find(session, project))
                yield from (Check(subject, "error" if d.is_fatal else "warning", d.message) for d in defects)
                if not defects:
                    yield Check(subject, "ok")
            if not WAREHOUSE.is_pending(session):  # It refuses the logs of a newer release.
                check_calendars(session, project.graphs.values())
                for graph in project.graphs.values():
                    check_instance(session, project, graph)
    except KmsError as error:
        yield Check("warehouse", "error", str(error))


def _check_sources(project: Project) -> Iterator[Check]:
    from kms_pipeline.sources.kinds import sources_of

    down: dict[str, str] = {}  # A folder or server of files that is down is not asked again for each table.
    pushed = (
        project.settings.hub.topics if project.settings.hub else ()
    )  # A hub's own project loads none of these.
    graphs = [graph for name, graph in project.graphs.items() if name not in pushed]
    for source in (source for graph in graphs for source in sources_of(project, graph)):
        subject = f"source of {source.topic.name}/{source.stage.subtopic}"
        location = str(source.table.source or source.topic.source) if source.table.file else subject
        if location in down:
            yield Check(subject, "error", f"Not tried, because the {down[location]} is the same.")
            continue
        try:
            source.check()
            absence = _absence(source)
            yield Check(subject, "warning" if absence else "ok", absence)
        except KmsError as error:
            if isinstance(error, TransientError):
                down[location] = subject
            yield Check(subject, "error", str(error))


def _absence(source: "Source") -> str:
    """A mistyped name pattern finds no file, neither for the first period nor for the newest ones."""
    first, last = source.stage.start, source.topic.last_due_day(datetime.now(UTC))
    if not source.table.file or source.topic.hub_of(source.table) or last < first:
        return ""
    newest = (source.topic.calendar.previous(last, back) for back in range(_NEWEST_PERIODS))
    listings = source.listings(sorted({first, *(period for period in newest if period > first)}))
    if any(listing.files for listing in listings.values()):
        return ""
    return (
        f"There is {listings[first].waits_for}, and none for the newest periods. Check 'file' and 'source'."
    )
