"""The transactions of the project that runs a hub: apply, push, status and cleanup."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kms_pipeline.hub.cleanup import Cleaned, clean
from kms_pipeline.hub.connection import hub_session
from kms_pipeline.hub.definition import HubDefinition, Store
from kms_pipeline.hub.filters import filter_query
from kms_pipeline.hub.formats import check_format
from kms_pipeline.hub.setup import set_up
from kms_pipeline.hub.status import read_status
from kms_pipeline.hub.stores import add_partitions
from kms_pipeline.hub.views import values_of
from kms_pipeline.quality.limits import LimitError, check_rejects
from kms_pipeline.spec.document import Document
from kms_pipeline.spec.errors import DeliveryError, KmsError, TransientError, UsageError, suggestion
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import LockedError, Session
from kms_pipeline.storage.archive import Archive

if TYPE_CHECKING:
    from kms_pipeline.hub.pushes import Push

LOCK_WAIT = "5s"


class _Busy(TransientError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"A writer or a reader keeps {what} locked. Try again when its transaction has ended."
        )


def definition_of(project: Project) -> HubDefinition:
    if not project.settings.hub:
        raise UsageError("This project runs no hub. Give 'hub' in kms.yaml, with its topics and instances.")
    with _located(project):
        return HubDefinition(project, project.settings.hub)


def apply(project: Project, today: date | None = None) -> HubDefinition:
    hub = definition_of(project)
    with _located(project):
        for feed in hub.feeds:
            values_of(feed)  # A wrong mask is refused before anything connects.
        with hub_session(project, hub.options.url) as session, _changing(session):
            set_up(session, hub, today or datetime.now(UTC).date())
    return hub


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
    from kms_pipeline.hub.pushes import Push, copy_file, is_known

    hub = definition_of(project)
    if path not in hub.stores:
        raise UsageError(f"The hub has no table '{path}'.{suggestion(path, hub.stores)}")
    if only and only not in hub.options.instances:
        raise UsageError(f"The hub has no instance '{only}'.{suggestion(only, hub.options.instances)}")
    store = hub.stores[path]
    # Read from a copy, so that the checksum is that of the rows even if the sender is still writing.
    with tempfile.TemporaryDirectory(prefix="kms-") as folder:
        copies = Archive(replace(project, settings=project.settings.model_copy(update={"archive": folder})))
        stored = (copies.store_file(store.topic.name, store.name, day, file) for file in files)
        parts = {part.sha256: part for part in stored}
        pushed = Push(store, day, only, hashlib.sha256("".join(sorted(parts)).encode()).hexdigest())
        with _ready(project, hub) as session, session.transaction():
            lock(session, f"hub/push/{path}")
            if is_known(session, pushed):
                return None
            _check_applied(session, store)
            for part in parts.values():
                copy_file(session, pushed, Path(copies.locate(part)), part.name)
            if not accept:
                _check_rejects(project, pushed)
    return pushed


def status(project: Project) -> list[dict[str, Any]]:
    with _ready(project, definition_of(project)) as session:
        return read_status(session)


def cleanup(project: Project, today: date | None = None) -> list[Cleaned]:
    """Cleans each table in its own transaction, and creates the partitions for the coming days."""
    hub, today = definition_of(project), today or datetime.now(UTC).date()
    before = today - timedelta(days=hub.options.keep_days)
    results, busy = [], []
    with _ready(project, hub) as session:
        for store in hub.stores.values():
            try:
                with _changing(session):
                    _check_applied(session, store)
                    _check_filters(session, hub)
                    feeds = [feed for feed in hub.feeds if feed.store is store]
                    results.append(clean(session, store, feeds, before))
            except _Busy:
                busy.append(store.path)
                continue
            with suppress(_Busy), _changing(session):  # The default partition takes the rows meanwhile.
                add_partitions(session, store, today)
    if busy:
        raise _Busy(", ".join(busy))
    return results


@contextmanager
def _ready(project: Project, hub: HubDefinition) -> Iterator[Session]:
    with hub_session(project, hub.options.url) as session:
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


def _check_applied(session: Session, store: Store) -> None:
    if not store.columns.items() <= stored_columns(session, store.relation).items():
        raise KmsError(f"The hub's table for {store.path} does not follow the spec yet. Run: kms hub apply")


def _check_filters(session: Session, hub: HubDefinition) -> None:
    """Cleanup stores the results of the spec's filters, so those must be the filters that the hub runs."""
    applied = session.rows("SELECT instance, table_name, judge FROM hub.feeds WHERE active")
    if set(applied) != {(feed.instance, feed.store.path, filter_query(feed)) for feed in hub.feeds}:
        raise KmsError("The hub's instances do not follow the spec yet. Run: kms hub apply")


def _check_rejects(project: Project, pushed: "Push") -> None:
    try:
        check_rejects(project.table(pushed.store.path), pushed.rejected, pushed.rows, 0)
    except LimitError:
        raise DeliveryError(
            f"{pushed.rejected:,} of {pushed.rows:,} rows were rejected, more than max_rejects allows. "
            f"The first: {pushed.first_reject}. Nothing was pushed. To push it all the same, add --accept"
        ) from None
