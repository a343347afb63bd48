"""The transactions of the project that runs a hub: apply, push, seed, status and cleanup."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from kms_pipeline.hub.access import access_warnings
from kms_pipeline.hub.cleanup import Cleaned, clean
from kms_pipeline.hub.connection import hub_session
from kms_pipeline.hub.definition import HubDefinition, Store
from kms_pipeline.hub.disclosure import disclosure_of
from kms_pipeline.hub.exposure import Exposure, read_exposures
from kms_pipeline.hub.filters import filter_query
from kms_pipeline.hub.migrations import HUB, check_format, may_migrate
from kms_pipeline.hub.setup import set_up
from kms_pipeline.hub.status import read_status
from kms_pipeline.hub.stores import ARRIVAL_DAYS, add_partitions
from kms_pipeline.hub.subscriptions import check_sources, stopped_subscriptions
from kms_pipeline.spec.document import Document
from kms_pipeline.spec.errors import KmsError, TransientError, UsageError, suggestion
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import LockedError, Session, StatementError
from kms_pipeline.state.migrations import WAREHOUSE
from kms_pipeline.storage.archive import Archive

if TYPE_CHECKING:
    from kms_pipeline.hub.pushes import Push
    from kms_pipeline.hub.seed import Seeded

LOCK_WAIT = "5s"


class _Busy(TransientError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"A writer or a reader keeps {what} locked. Try again when its transaction has ended."
        )


@dataclass(frozen=True)
class Applied:
    hub: HubDefinition
    warnings: list[str]


def definition_of(project: Project) -> HubDefinition:
    """Checks the options under `hub` against the topics. It needs no database."""
    if not project.settings.hub:
        raise UsageError("This project runs no hub. Give 'hub' in kms.yaml, with its topics and instances.")
    with _located(project):
        hub = HubDefinition(project, project.settings.hub)
        for feed in hub.feeds:
            disclosure_of(feed)
    return hub


def store_of(hub: HubDefinition, path: str) -> Store:
    if path not in hub.stores:
        raise UsageError(f"The hub has no table '{path}'.{suggestion(path, hub.stores)}")
    return hub.stores[path]


def validate(project: Project) -> list[str]:
    """Raises for an error in the hub's options, and returns the warnings. Any project may be given."""
    return list(access_warnings(definition_of(project))) if project.settings.hub else []


def apply(project: Project, today: date | None = None) -> Applied:
    hub = definition_of(project)
    with _located(project), hub_session(project, hub.options.url) as session:
        warnings = [*access_warnings(hub), *check_sources(session, project, hub)]
        with _changing(session):
            set_up(session, hub, today or datetime.now(UTC).date())
        try:
            warnings += [*map(str, read_exposures(session)), *stopped_subscriptions(session)]
        except StatementError as error:
            warnings.append(f"A filter fails on the hub's rows, so its instance cannot pull them: {error}")
    return Applied(hub, warnings)


def push(
    project: Project,
    path: str,
    files: Sequence[str],
    day: date,
    *,
    only: str | None = None,
    accept: bool = False,
) -> "Push | None":
    """Stores one delivery in one transaction. Returns None if the hub has these bytes already."""
    from kms_pipeline.hub.push_files import copy_delivery
    from kms_pipeline.hub.pushes import Push, push_delivery

    hub = definition_of(project)
    store = store_of(hub, path)
    if only:
        _check_instance(hub, only)
    day = store.topic.calendar.period(day)
    with tempfile.TemporaryDirectory(prefix="kms-") as folder:
        copies = Archive(replace(project, settings=project.settings.model_copy(update={"archive": folder})))
        version, pushed = copy_delivery(copies, store, day, files), Push(store, day, only)
        with _ready(project, hub) as session, session.transaction():
            lock(session, f"hub/push/{path}")
            _check_applied(session, store)
            return pushed if push_delivery(session, pushed, copies, version, accept=accept) else None


def seed(project: Project, instance: str, source: Project, *, afresh: bool = False) -> "list[Seeded]":
    """Pushes the current rows of the source's warehouse for one instance, in one transaction."""
    from kms_pipeline.hub.seed import seed as seed_table

    hub = definition_of(project)
    _check_instance(hub, instance)
    with (
        _ready(project, hub) as session,
        closing(Warehouse(source)) as warehouse,
        warehouse.session() as rows,
        rows.transaction(),
        _changing(session),
    ):
        rows.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        if WAREHOUSE.is_pending(rows):
            raise KmsError(
                "The warehouse in --from has not been loaded by this release. Run it first: kms run"
            )
        _check_filters(session, hub)
        results = []
        for feed in (feed for feed in hub.feeds if feed.instance == instance):
            _check_applied(session, feed.store)
            results.append(seed_table(session, rows, feed, afresh=afresh))
        return results


def status(project: Project) -> list[dict[str, Any]]:
    hub = definition_of(project)
    with _ready(project, hub) as session:
        return read_status(session, hub)


def problems(project: Project) -> tuple[list[str], list[Exposure]]:
    """The subscriptions that have stopped, and what instances hold that they may no longer see."""
    with _ready(project, definition_of(project)) as session:
        return stopped_subscriptions(session), read_exposures(session)


def cleanup(project: Project, today: date | None = None) -> list[Cleaned]:
    """Cleans each table in its own transaction, and creates the partitions for the coming days."""
    hub, today = definition_of(project), today or datetime.now(UTC).date()
    before = ARRIVAL_DAYS.previous(today, hub.options.keep_days)
    results, busy = [], []
    with _ready(project, hub) as session:
        for store in hub.stores.values():
            try:
                with _changing(session):
                    _check_applied(session, store)
                    _check_filters(session, hub)
                    results.append(clean(session, store, [f for f in hub.feeds if f.store is store], before))
            except _Busy:
                busy.append(store.path)
                continue
            try:
                with _changing(session):
                    add_partitions(session, store, today)
            except _Busy:
                note = "It was too busy to get new partitions, so its default partition takes the rows meanwhile."
                results[-1] = replace(results[-1], note=note)
    if busy:
        raise _Busy(", ".join(busy))
    return results


@contextmanager
def _ready(project: Project, hub: HubDefinition) -> Iterator[Session]:
    """A session on a hub in this release's format. The owner migrates it, and any other role is refused."""
    with hub_session(project, hub.options.url) as session:
        if HUB.is_pending(session) and may_migrate(session):
            with _changing(session):
                HUB.migrate(session)
        check_format(session)
        yield session


@contextmanager
def _located(project: Project) -> Iterator[None]:
    """Adds the line in kms.yaml to an error in the hub's options."""
    try:
        yield
    except OptionError as error:
        raise Document(project.root / "kms.yaml", project.root).error(
            ("hub", *error.place), str(error)
        ) from None


@contextmanager
def _changing(session: Session) -> Iterator[None]:
    """A transaction that waits only briefly for locks, because writers and pulls would queue behind it."""
    try:
        with session.transaction():
            lock(session, "hub")
            session.run("SET LOCAL lock_timeout = :wait; SET LOCAL work_mem = '128MB'", wait=LOCK_WAIT)
            yield
    except LockedError:
        raise _Busy("the hub's tables") from None


def _check_instance(hub: HubDefinition, name: str) -> None:
    if name not in hub.options.instances:
        raise UsageError(f"The hub has no instance '{name}'.{suggestion(name, hub.options.instances)}")


def _check_applied(session: Session, store: Store) -> None:
    calendar = session.value("SELECT hub.calendar_of(:path)", path=store.path) or "day"
    has_columns = store.columns.items() <= stored_columns(session, store.relation).items()
    if not has_columns or calendar != store.topic.calendar.identity:
        raise KmsError(f"The hub's table for {store.path} does not follow the spec yet. Run: kms hub apply")


def _check_filters(session: Session, hub: HubDefinition) -> None:
    """Cleanup stores the results of the spec's filters, so those must be the filters that the hub runs."""
    applied = session.rows("SELECT instance, table_name, judge FROM hub.feeds WHERE active")
    if set(applied) != {(feed.instance, feed.store.path, filter_query(feed)) for feed in hub.feeds}:
        raise KmsError("The hub's instances do not follow the spec yet. Run: kms hub apply")
