"""Follows changes of a table's spec: what is applied by itself, and what needs a rebuild."""

import time
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any

from kms_pipeline.spec.calendar import Hour, first_day
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.relations import Relation, Relations
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql import citus
from kms_pipeline.sql.catalog import (
    Changes,
    Layout,
    Retyping,
    create,
    extend,
    missing_lookups,
    reshape,
    stored_columns,
)
from kms_pipeline.sql.layouts import IS_REAL, number_layouts, raw_layouts, stage_layouts
from kms_pipeline.sql.session import LockedError, Session, StatementError
from kms_pipeline.state import shapes as stored
from kms_pipeline.state.log import newest_loaded
from kms_pipeline.tables import placement
from kms_pipeline.tables.dependent_views import set_aside
from kms_pipeline.tables.numbers import remapping
from kms_pipeline.tables.user_objects import take_out

_LOCK_TIMEOUT = "1s"  # Other readers queue behind a waiting ALTER for this long.
_LOCK_TRIES = 4


class Obstacle(str):
    """A problem that a rebuild does not solve. It names its own remedy."""


class NameTaken(Obstacle):
    """One of our names belongs to someone else's table. A rebuild must not empty that."""

    @classmethod
    def by(cls, relation: Relation) -> "NameTaken":
        return cls(
            f"{relation.label} already exists, and kms did not create it. Take its rows over with "
            f"'kms adopt TOPIC/TABLE --from {relation.label}', or rename it "
            f"(ALTER TABLE {relation.label} RENAME TO {relation.name[:59]}_old) or the table in the spec."
        )


class ShapeError(KmsError):
    """A table takes no more periods until it is rebuilt, or until an obstacle is gone."""

    def __init__(self, workflow: Workflow, problems: list[str]) -> None:
        path = _path(workflow)
        super().__init__(
            next((f"{path} cannot load: {one}" for one in problems if isinstance(one, Obstacle)), None)
            or f"{path} does not fit its spec: {'; '.join(dict.fromkeys(problems))}. "
            f"Change the spec back, or load it all again with: kms rebuild {path} --yes"
        )


@dataclass(frozen=True)
class Shape:
    """What the catalog cannot tell about a table. It is stored, so a new field needs a default."""

    key: list[str]
    history: bool
    computed: list[str]
    """Columns whose values only a replay can give to stored rows."""
    columns: dict[str, str | None] = field(default_factory=dict)
    """For a column that joined a loaded table, the first period whose files must have it."""
    references: dict[str, list[Any]] | None = None
    """What each referring column points to. It is None in a shape from before this was recorded."""
    is_referenced: bool = False
    options: dict[str, str] = field(default_factory=dict)
    """The options that name a column, and that stored rows must have been loaded with."""
    is_distributed: bool = False
    """Only then, or if the spec asks for it, is Citus asked where the table lies."""

    def optional_on(self, day: date) -> frozenset[str]:
        return frozenset(name for name, since in self.columns.items() if since and _sortable(day) < since)


def stored_shape(session: Session, workflow: Workflow) -> Shape | None:
    shape = stored.read_shape(session, workflow)
    return Shape(**shape) if shape else None


def pending_changes(session: Session, raw: Workflow, undo_days: int) -> Changes:
    """The DDL that the next load applies to a table's stage, raw and history. It changes nothing itself."""
    old = stored_shape(session, raw)
    if obstacles := _obstacles(session, raw, old):
        return Changes(problems=obstacles)
    new, layouts = _wanted_shape(session, raw, old), [*raw_layouts(raw), *number_layouts(raw)]
    store = stored.storing_shape(raw, asdict(new))
    if old is None:
        if problem := _joins_too_late(session, raw, undo_days):
            return Changes(problems=[problem])
        layouts += stage_layouts(raw)
        creating = [sql for layout in layouts for sql in create(layout)]
        return Changes(
            [*creating, *(sql for one in layouts for sql in placement.distributing(raw, one.relation)), store]
        )
    changes = Changes([], _incompatible(old, new))
    if old.is_referenced and not new.is_referenced and _has_placeholders(session, raw):
        changes.problems.append("no table references it any more, and it holds embryos or the singleton")
    fills = {
        name: column.fallback for name, column in raw.table.columns.items() if column.fallback is not None
    }
    for layout in layouts:
        more = extend(layout, stored_columns(session, layout.relation), fills)
        changes.statements += more.statements + missing_lookups(session, layout)
        changes.problems += more.problems
    if changes.problems and not newest_loaded(session, [raw]):
        emptying = [f"DELETE FROM {relation}" for relation in _existing(session, raw)]
        return Changes([*emptying, *_reshaping(session, raw, old)])
    moves = _spans_nodes(session, raw, old) and placement.is_misplaced(session, raw)
    if moves or raw.is_distributed:
        layouts += placement.stored_refined(session, raw) if moves else []
        changes.statements = placement.placed(session, raw, layouts, changes.statements)
    changes.statements += _restage(session, raw, moves=moves)
    return Changes([*changes.statements, *([store] if new != old else [])], changes.problems)


def empty(session: Session, workflow: Workflow) -> None:
    """Empties the tables of a raw, refined or `sql` workflow for a rebuild. Only surrogate numbers stay.

    Raw also gets today's shape. The others get theirs when their step is prepared.
    """
    names = Relations.of(workflow)
    if workflow.traits.is_derived:
        refuse_foreign(workflow, stored_columns(session, names.refined))
        for relation in (names.refined, names.images(workflow.kind)):
            if stored_columns(session, relation):
                take_out(session, relation, "true")
        return
    old = stored_shape(session, workflow)
    if obstacles := _obstacles(session, workflow, old):
        raise ShapeError(workflow, obstacles)
    for relation in _existing(session, workflow):
        take_out(session, relation, "true")
    apply(session, _reshaping(session, workflow, old))


def refuse_foreign(derived: Workflow, columns: dict[str, str]) -> None:
    """Raises if the stored table with these columns is not one that the workflow has created."""
    if columns and "_run_id" not in columns:
        raise ShapeError(derived, [NameTaken.by(Relations.of(derived).refined)])


def apply(session: Session, statements: list[str]) -> None:
    """Runs all of the statements or none, without holding readers up for long."""
    for tries_left in reversed(range(_LOCK_TRIES if statements else 0)):
        try:
            with session.transaction():
                session.run(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
                with set_aside(session, statements):
                    for statement in statements:  # Citus hands the whole text of an ALTER on to each shard.
                        session.run(statement)
                session.run("SET LOCAL lock_timeout = 0")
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
            what = "view" if "view" in str(error) else "object"
            raise KmsError(
                f"{error}. Drop that {what}, run this again, and create the {what} anew."
            ) from None


def note_on_changed_spec(session: Session, workflow: Workflow, day: date) -> str | None:
    """What a step has to say if it is the first under a changed spec."""
    last = stored.last_fingerprint(session, workflow, day) if workflow.accumulates else None
    if not last or last[1] in (None, workflow.fingerprint):
        return None
    label = workflow.topic.calendar.label(last[0])
    return f"The spec has changed, and the rows up to {label} stay as they were loaded. {_to_apply(workflow)}"


def _to_apply(workflow: Workflow) -> str:
    return f"To apply today's spec to all: kms rebuild {_path(workflow)} --yes"


def _path(workflow: Workflow) -> str:
    return f"{workflow.topic.name}/{Relations.of(workflow).name}"


def _sortable(day: date) -> str:
    return f"{first_day(day)}{f'#{day.number:02}' if isinstance(day, Hour) else ''}"


def _existing(session: Session, raw: Workflow) -> list[Relation]:
    return [layout.relation for layout in raw_layouts(raw) if stored_columns(session, layout.relation)]


def _has_placeholders(session: Session, raw: Workflow) -> bool:
    return bool(session.rows(f"SELECT FROM {Relations.of(raw).raw} WHERE NOT ({IS_REAL}) LIMIT 1"))


def _spans_nodes(session: Session, raw: Workflow, old: Shape | None) -> bool:
    """Whether the table is or may be distributed. A dump may have been restored into a server without Citus."""
    return raw.is_distributed or bool(old and old.is_distributed and citus.is_installed(session))


def _obstacles(session: Session, raw: Workflow, old: Shape | None) -> list[str]:
    if raw.is_distributed and (why := citus.why_unusable(session)):
        return [Obstacle(why)]
    names = Relations.of(raw)
    new = [] if old else [names.raw, names.stage]
    new += [names.history] if raw.table.history and not (old and old.history) else []
    taken = [relation for relation in new if stored_columns(session, relation)]
    if not old and raw.table.refined and (columns := stored_columns(session, names.refined)):
        taken += [names.refined] * ("_run_id" not in columns)
    return [NameTaken.by(relation) for relation in taken]


def _reshaping(session: Session, raw: Workflow, old: Shape | None) -> list[str]:
    """The statements that give emptied tables today's shape."""
    names, layouts = Relations.of(raw), raw_layouts(raw)
    spare = [names.deletions, names.sequence, *map(names.images, ("raw", "hist", "deletions", "sequence"))]
    spare += [names.history] if old and old.history else []
    wanted = {layout.relation for layout in layouts}
    statements = [
        *(f"DROP TABLE IF EXISTS {relation}" for relation in spare if relation not in wanted),
        *(sql for layout in layouts for sql in reshape(session, layout)),
        *(sql for layout in number_layouts(raw) for sql in remapping(session, layout)),
    ]
    moves = False
    if _spans_nodes(session, raw, old):
        layouts += number_layouts(raw)
        moves = placement.is_misplaced(session, raw) or any(
            placement.has_other_key(session, one) for one in layouts
        )
        # Refined may have another key yet, so it is only taken back. Its own step places it again.
        layouts += [Layout(one.relation, {}) for one in placement.stored_refined(session, raw) if moves]
        statements = placement.placed(session, raw, layouts, statements, anew=moves)
    return [
        *statements,
        *_restage(session, raw, moves=moves),
        stored.storing_shape(raw, asdict(_wanted_shape(session, raw, old))),
    ]


def _wanted_shape(session: Session, raw: Workflow, old: Shape | None) -> Shape:
    table, since = raw.table, None
    known: dict[str, str | None] = old.columns if old else dict.fromkeys(table.columns)
    if not known.keys() >= table.columns.keys() and (newest := stored.newest_ever_loaded(session, raw)):
        since = _sortable(raw.topic.calendar.next(newest))
    options = {
        "history.valid_from": table.dated_by,
        "history.version_key": table.version_key,
        "sequence": table.sequence,
    }
    return Shape(
        list(table.key),
        bool(table.history),
        [name for name in table.raw_columns if name not in table.columns or table.columns[name].value],
        {name: known.get(name, since) for name in table.columns},
        {name: [one.table, list(one.with_), one.as_, one.at] for name, one in table.references.items()},
        raw.topic.is_referenced(raw.subtopic),
        {option: column for option, column in options.items() if column},
        raw.is_distributed,
    )


def _incompatible(old: Shape, new: Shape) -> list[str]:
    problems = []
    if set(old.key) != set(new.key):
        problems.append(f"the key was [{', '.join(old.key)}] and is now [{', '.join(new.key)}]")
    if old.references is not None and new.references is not None:
        for name in sorted(old.references.keys() | new.references.keys()):
            before, now = old.references.get(name), new.references.get(name)
            # A column that joins or leaves together with its reference has no stored values to look up.
            if before != now and name in old.columns and name in new.columns:
                change = "has changed" if before and now else "is new" if now else "is gone"
                problems.append(
                    f"'references' on '{name}' {change}, and the stored rows were loaded under the earlier setting"
                )
    problems += [
        f"the new column '{name}' needs a value in the stored rows"
        for name in new.computed
        if name not in old.computed
    ]
    if old.history != new.history:
        problems.append(f"'history' was {'on' if old.history else 'off'}")
    for option in sorted(old.options.keys() | new.options.keys()):
        if (was := old.options.get(option)) != new.options.get(option):
            problems.append(f"'{option}' was {f'the column {was}' if was else 'not set'}")
    return problems


def _joins_too_late(session: Session, raw: Workflow, undo_days: int) -> str | None:
    newest, calendar = stored.newest_of_topic(session, raw.topic), raw.topic.calendar
    # A table that has had no delivery yet has kept up with its topic through idle periods.
    reached = stored.newest_of_topic(session, raw.topic, raw.name) or raw.start
    if not raw.enabled or not newest or reached >= (earliest := calendar.undo_limit(newest, undo_days)):
        return None
    return (
        f"it joins a topic that is loaded up to {calendar.label(newest)}, so without a rebuild "
        f"it needs a 'start' within undo_days, on {calendar.label(earliest)} or later"
    )


def _restage(session: Session, raw: Workflow, *, moves: bool) -> list[str]:
    layouts = [
        new for new in stage_layouts(raw) if moves or stored_columns(session, new.relation) != new.columns
    ]
    statements: list[str] = []
    for new in layouts:
        statements += [Retyping.of(new.relation, None, f"DROP TABLE IF EXISTS {new.relation}"), *create(new)]
        statements += placement.distributing(raw, new.relation)
    return [*statements, stored.forgetting_staged(raw)] if statements else []
