"""The connections of a run, and its load transactions with their locks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql import citus
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.attempts import STOPPED
from kms_pipeline.tables.form import is_portable
from kms_pipeline.tables.form_portable import analyze_copies, drop_scratch_tables


class Sessions:
    """Sessions that another thread can stop."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse, self._stopped = warehouse, False
        self._open: set[Session] = set()

    @contextmanager
    def open(self) -> Iterator[Session]:
        with self._warehouse.session() as session:
            self._open.add(session)
            try:
                if self._stopped:
                    raise TransientError(STOPPED)
                yield session
            finally:
                self._open.discard(session)

    def stop(self) -> None:
        """Rolls back whatever runs, and starts nothing more."""
        self._stopped = True
        for session in list(self._open):
            session.interrupt(STOPPED)


@contextmanager
def load_transaction(
    session: Session, graph: Graph, workflows: Iterable[Workflow], *, correcting: bool = False
) -> Iterator[None]:
    """It takes locks of its own, because the topic's lock may have been lost with its connection."""
    topic, workflows = graph.topic, list(workflows)
    on_citus = graph.spans_nodes and citus.is_installed(session)
    if on_citus:
        citus.await_commits(session)
    with session.transaction():
        # A period must not read a topic's old state while that topic is marking its readers stale.
        for name in sorted(topic.after):
            lock(session, f"correction/{name}", shared=True)
        if correcting:
            lock(session, f"correction/{topic.name}")
        for name in sorted({(graph.group(w)[0] if w.is_undoable else w).name for w in workflows}):
            lock(session, f"sequence/{topic.name}/{name}")
        if on_citus:
            citus.begin_on_workers(session, _settings(topic))
            if any(workflow.writes_copies for workflow in workflows):
                citus.use_one_connection_per_worker(session)
        else:
            use_load_settings(session, topic)
        yield
        if any(map(is_portable, workflows)):
            drop_scratch_tables(session)
    if on_citus:
        analyze_copies(session, workflows)


def use_load_settings(session: Session, topic: Topic) -> None:
    session.run("; ".join(f"SET LOCAL {name} = {value}" for name, value in _settings(topic).items()))


def _settings(topic: Topic) -> dict[str, str]:
    return {
        "TimeZone": literal(topic.timezone),
        "work_mem": "'128MB'",
        "random_page_cost": "1.1",
        "synchronize_seqscans": "off",  # A scan that starts in the middle would lose stage's order.
    }
