"""Follows changes of the spec: what applies by itself, and what needs a rebuild."""

import time
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.relations import Relation, Relations, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import (
    Changes,
    Columns,
    Layout,
    create,
    extend,
    holds,
    reshape,
    stored_columns,
)
from kms_pipeline.sql.layouts import derived_layouts, raw_layouts, stage_layouts, surrogate_layout
from kms_pipeline.sql.session import LockedError, Session, StatementError
from kms_pipeline.state.log import newest_loaded
from kms_pipeline.state.shapes import (
    forgetting_staged,
    newest_ever_loaded,
    newest_of_topic,
    read_shape,
    storing_shape,
)

_LOCK_TIMEOUT = "1s"  # Other readers queue behind a waiting ALTER for this long.
_LOCK_TRIES = 4


class ShapeError(KmsError):
    """A table that takes no more days until it is rebuilt."""

    def __init__(self, workflow: Workflow, problems: list[str]) -> None:
        path = f"{workflow.topic.name}/{Relations.of(workflow).name}"
        super().__init__(
            f"{path} does not fit its spec: {'; '.join(dict.fromkeys(problems))}. "
            f"Change the spec back, or load it all again with: kms rebuild {path} --yes"
        )


@dataclass(frozen=True)
class Shape:
    """What the catalog cannot tell about a table."""

    key: list[str]
    history: bool
    computed: list[str]
    """Columns whose values only a replay can give to stored rows."""
    columns: dict[str, str | None] = field(default_factory=dict)
    """For a column that joined a loaded table, the first day whose files must have it."""

    def optional_on(self, day: date) -> frozenset[str]:
        return frozenset(name for name, since in self.columns.items() if since and day.isoformat() < since)


def stored_shape(session: Session, workflow: Workflow) -> Shape | None:
    shape = read_shape(session, workflow)
    return Shape(**shape) if shape else None


def pending_changes(session: Session, raw: Workflow, undo_days: int) -> Changes:
    """The DDL that the next load applies to a table's stage, raw and history. It changes nothing itself."""
    old = stored_shape(session, raw)
    new = _wanted_shape(session, raw, old)
    if old is None:
        if problem := _joins_too_late(session, raw, undo_days):
            return Changes(problems=[problem])
        layouts = [
            *stage_layouts(raw),
            *raw_layouts(raw),
            *([surrogate_layout(raw)] if raw.table.surrogate_key else []),
        ]
        return Changes([*(sql for layout in layouts for sql in create(layout)), _store(raw, new)])
    changes = Changes(_restage(session, raw), _incompatible(old, new))
    fills = {
        name: column.fallback for name, column in raw.table.columns.items() if column.fallback is not None
    }
    for layout in [*raw_layouts(raw), *([surrogate_layout(raw)] if raw.table.surrogate_key else [])]:
        more = extend(layout, stored_columns(session, layout.relation), fills)
        changes.statements += more.statements
        changes.problems += more.problems
    if changes.problems and not newest_loaded(session, [raw]):
        return Changes(reshaping(session, raw))
    return Changes([*changes.statements, *([_store(raw, new)] if new != old else [])], changes.problems)


def reshaping(session: Session, raw: Workflow) -> list[str]:
    """The statements that empty a table and give it today's shape. Only the surrogate numbers stay."""
    names, old = Relations.of(raw), stored_shape(session, raw)
    statements = _restage(session, raw)
    statements += _emptied(
        session,
        raw_layouts(raw),
        [names.images("raw"), names.history] if old and old.history else [names.images("raw")],
    )
    if raw.table.surrogate_key:
        statements += _remap(session, raw)
    return [*statements, _store(raw, _wanted_shape(session, raw, old))]


def empty(session: Session, workflow: Workflow) -> None:
    """Empties the tables of a raw, refined or `sql` workflow for a rebuild. Raw's also get today's shape."""
    names = Relations.of(workflow)
    if workflow.traits.loads_delivery:
        apply(session, reshaping(session, workflow))
    else:
        tables = (names.refined, names.images(workflow.kind))
        apply(session, [f"DELETE FROM {table}" for table in tables if stored_columns(session, table)])


def fit_derived(session: Session, workflow: Workflow, columns: Columns) -> None:
    """Makes a refined or `sql` workflow's table take these columns. An empty table takes any shape."""
    layouts = derived_layouts(workflow, columns)
    stored = [stored_columns(session, layout.relation) for layout in layouts]
    if not any(
        found and session.rows(f"SELECT FROM {new.relation} LIMIT 1")
        for new, found in zip(layouts, stored, strict=True)
    ):
        apply(session, [sql for layout in layouts for sql in reshape(session, layout)])
        return
    for name, type_ in columns.items():
        # A function's column that has been null so far had to be given some type.
        if not holds(stored[0].get(name, type_), type_) and all(
            not session.rows(f"SELECT FROM {new.relation} WHERE {quote(name)} IS NOT NULL LIMIT 1")
            for new in layouts
        ):
            apply(
                session,
                [
                    f"ALTER TABLE {new.relation} ALTER {quote(name)} TYPE {type_} USING NULL"
                    for new in layouts
                ],
            )
            stored = [found | {name: type_} for found in stored]
    changes = [extend(new, found, {}, derived=True) for new, found in zip(layouts, stored, strict=True)]
    if changes[0].problems:
        raise ShapeError(workflow, changes[0].problems)
    apply(session, [sql for change in changes for sql in change.statements])


def _emptied(session: Session, layouts: list[Layout], spare: list[Relation]) -> list[str]:
    """Empties and reshapes these tables, and drops the spare ones that are not among them."""
    wanted = {layout.relation for layout in layouts}
    statements = [f"DROP TABLE IF EXISTS {relation}" for relation in spare if relation not in wanted]
    for layout in layouts:
        if stored_columns(session, layout.relation):
            statements.append(f"DELETE FROM {layout.relation}")
        statements += reshape(session, layout)
    return statements


def apply(session: Session, statements: list[str]) -> None:
    """All or nothing, and without holding readers up for long."""
    for tries_left in reversed(range(_LOCK_TRIES if statements else 0)):
        try:
            with session.transaction():
                session.run(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
                session.run(";\n".join(statements))
                session.run("SET LOCAL lock_timeout = DEFAULT")
            return
        except LockedError:
            if not tries_left:
                raise TransientError(
                    "a table must be altered, but a reader keeps it open. Let the reader finish."
                ) from None
            time.sleep(1)
        except StatementError as error:
            if "depends on" not in str(error):
                raise
            raise KmsError(f"{error}. Drop that view, run this again, and create the view anew.") from None


def _wanted_shape(session: Session, raw: Workflow, old: Shape | None) -> Shape:
    table = raw.table
    known = old.columns if old else dict.fromkeys(table.columns)
    since: str | None = None
    if not known.keys() >= table.columns.keys():
        newest = newest_ever_loaded(session, raw)
        since = str(raw.topic.calendar.next(newest)) if newest else None
    computed = [name for name in table.raw_columns if name not in table.columns or table.columns[name].value]
    return Shape(
        list(table.key), table.history, computed, {name: known.get(name, since) for name in table.columns}
    )


def _incompatible(old: Shape, new: Shape) -> list[str]:
    problems = [
        f"the new column '{name}' needs a value in the stored rows"
        for name in new.computed
        if name not in old.computed
    ]
    if set(old.key) != set(new.key):
        problems.insert(0, f"the key was [{', '.join(old.key)}] and is now [{', '.join(new.key)}]")
    if old.history != new.history:
        problems.append(f"'history' was {'on' if old.history else 'off'}")
    return problems


def _joins_too_late(session: Session, raw: Workflow, undo_days: int) -> str | None:
    newest = newest_of_topic(session, raw)
    if not raw.enabled or not newest or raw.start >= (earliest := newest - timedelta(days=undo_days)):
        return None
    return (
        f"it joins a topic that is loaded up to {newest}, so without a rebuild "
        f"it needs a 'start' within undo_days, on {earliest} or later"
    )


def _restage(session: Session, raw: Workflow) -> list[str]:
    layouts = [new for new in stage_layouts(raw) if stored_columns(session, new.relation) != new.columns]
    statements = [sql for new in layouts for sql in (f"DROP TABLE IF EXISTS {new.relation}", *create(new))]
    return [*statements, forgetting_staged(raw)] if statements else []


def _remap(session: Session, raw: Workflow) -> list[str]:
    """The map of surrogate numbers follows the key's types. Another key starts a new map."""
    layout = surrogate_layout(raw)
    stored = stored_columns(session, layout.relation)
    if stored.keys() != layout.columns.keys():
        return [f"DROP TABLE IF EXISTS {layout.relation}", *create(layout)]
    return [
        f"ALTER TABLE {layout.relation} ALTER COLUMN {quote(name)} TYPE {type_} USING {quote(name)}::text::{type_}"
        for name, type_ in layout.columns.items()
        if stored[name] != type_
    ]


def _store(raw: Workflow, shape: Shape) -> str:
    return storing_shape(raw, asdict(shape))
