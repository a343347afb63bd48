"""The commands about single keys: `trace` and `erase`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, TableArgument, print_json
from kms_pipeline.cli.words import count, print_table, tell
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import load_project

if TYPE_CHECKING:
    from kms_pipeline.erasure.erasing import Erased

app = typer.Typer()

_KEY_HELP = "A key as the warehouse shows it. One of several columns has commas between its values."


@app.command()
def trace(
    table: TableArgument,
    key: Annotated[str, typer.Option("--key", metavar="VALUE", help=_KEY_HELP)],
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each delivery that named a key, and what became of its row."""
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.state.migrations import migrate
    from kms_pipeline.tracing import trace as tracing
    from kms_pipeline.tracing.keys import read_key

    loaded = load_project(project)
    stage = loaded.table(table)
    sought = read_key(stage, key)
    with Warehouse(loaded).session() as session:
        migrate(session)
        found = tracing.trace(session, loaded, stage, sought)
    if as_json:
        print_json([event.to_json() for event in found.events])
    elif found.events:
        rows = (
            [e.day, e.file, e.line, e.outcome, "; ".join(filter(None, [e.reason, _changes(e.changes)]))]
            for e in found.events
        )
        print_table(["day", "file", "line", "outcome", "reason and changes"], rows)
    else:
        tell(f"No delivery of {table} in the archive names this key.")
    for note in found.notes:
        tell(note, "yellow", err=True)


def _changes(changes: dict[str, tuple[Any, Any]]) -> str:
    def shown(value: Any) -> str:
        is_json = value is None or isinstance(value, str | bool | dict | list)
        return json.dumps(value, ensure_ascii=False) if is_json else str(value)

    is_new = all(old is None for old, _ in changes.values())
    return ", ".join(
        f"{name}: {f'{shown(old)} -> ' * (not is_new)}{shown(new)}" for name, (old, new) in changes.items()
    )


@app.command()
def erase(
    table: TableArgument,
    keys: Annotated[
        list[str], typer.Option("--key", metavar="VALUE...", help=f"{_KEY_HELP} More keys may follow.")
    ],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Really do it.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list where the keys occur.")] = False,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove keys from the warehouse, the logs and the archive, for good."""
    from kms_pipeline.cli.execution import progress_bar
    from kms_pipeline.runner import erase as erasing
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.tracing.keys import read_key

    loaded = load_project(project)
    stage = loaded.table(table)
    sought = list(dict.fromkeys(read_key(stage, text) for text in [*keys, *(more or ())]))
    if not yes and not dry_run:
        raise UsageError(
            f"This removes {count(len(sought), 'key')} from {table}, its history and its archive, for good. "
            "See what it would touch with --dry-run, or add --yes to go ahead."
        )
    warehouse = Warehouse(loaded)
    with progress_bar() as progress:
        erased = erasing.erase(warehouse, stage, sought, progress, dry_run=dry_run)
    if as_json:
        print_json(vars(erased))
    else:
        _print_erasure(erased, f"{count(len(sought), 'key')} of {table}", dry_run=dry_run)
    if erased.reloaded and not dry_run:
        from kms_pipeline.cli.execution import show_in_dagster

        show_in_dagster(
            warehouse, loaded.select(sorted({name.partition("/")[0] for name in erased.reloaded}))
        )
    raise typer.Exit(bool(erased.problems))


def _print_erasure(erased: "Erased", what: str, *, dry_run: bool) -> None:
    lists = {
        ("Deleted", "Would delete"): [
            f"{count(n, 'row')} of {table}" for table, n in sorted(erased.rows.items())
        ],
        ("Replaced the values in", "Would replace the values in"): [
            f"{count(n, 'row')} of {table}" for table, n in sorted(erased.texts.items())
        ],
        ("Rewrote", "Would rewrite"): erased.rewritten,
        (
            "Removed, since they never loaded and cannot be rewritten",
            "Would remove, since they never loaded and cannot be rewritten",
        ): erased.removed,
        ("Loaded again from the archive", "Would load again from the archive, under today's spec"): (
            [", ".join(erased.reloaded)] if erased.reloaded and not erased.problems else []
        ),
        ("Out of reach", "Out of reach"): erased.out_of_reach,
    }
    for titles, lines in lists.items():
        if lines:
            tell(f"{titles[dry_run]}:")
        for line in lines:
            tell(f"  {line}")
    if erased.found_nothing:
        tell(f"Nothing was found of {what}.", "yellow")
    if erased.problems:
        for problem in erased.problems:
            tell(problem, "red", err=True)
        tell(
            "The erasure has not finished: the rows are gone, but what was derived from them could not be loaded "
            "again. Fix this, for example with 'kms rebuild TOPIC --yes --accept', and repeat the erasure.",
            err=True,
        )
    else:
        tell(
            "Nothing was changed."
            if dry_run
            else f"Erased {what}. Rows that come for them later are dropped."
        )
