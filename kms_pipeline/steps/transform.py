"""A refined table that a user's function derives, from one DataFrame to another."""

import threading
from concurrent.futures import Future, wait

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations
from kms_pipeline.sql.catalog import Columns, scratch_table, stored_columns
from kms_pipeline.sql.layouts import BOOKKEEPING
from kms_pipeline.steps.base import Task, Work
from kms_pipeline.tables.refined import options
from kms_pipeline.usercode.commands import POLL_SECONDS
from kms_pipeline.usercode.functions import describe_exception, load_function


def call_transform(work: Work, task: Task) -> tuple[str, Columns]:
    """Returns a temporary table with the rows that refined's function makes of the changed ones."""
    session = work.session
    from kms_pipeline.tables import frames

    workflow, name = task.workflow, options(task.workflow).python or ""
    changed = frames.read_changed(session, *task.step)
    stored = stored_columns(session, Relations.of(workflow).refined)
    if changed.empty and stored:
        columns = {column: type_ for column, type_ in stored.items() if column not in BOOKKEEPING}
        return str(scratch_table(session, "derived", columns)), columns
    function = load_function(name, work.project.root)
    result: Future[object] = Future()

    def call() -> None:
        try:
            result.set_result(function(changed.copy()))
        except BaseException as error:
            result.set_exception(KmsError(describe_exception(name, error, work.project.root)))

    # It shares the step's transaction, so it runs here. Past its timeout it is left behind.
    threading.Thread(target=call, daemon=True).start()
    while not wait([result], POLL_SECONDS).done:
        session.check_interruption()
    derived, columns = frames.store_result(session, workflow, changed, result.result())
    return str(derived), columns
