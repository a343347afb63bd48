"""A refined table that a user's function derives, from one DataFrame to another."""

import threading
from concurrent.futures import Future, wait

from kms_pipeline.layers.refined import options
from kms_pipeline.runner.custom import GLANCE
from kms_pipeline.runner.functions import describe_exception, load_function
from kms_pipeline.runner.load import Load, Task
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations
from kms_pipeline.warehouse.catalog import Columns, scratch_table, stored_columns
from kms_pipeline.warehouse.layouts import BOOKKEEPING
from kms_pipeline.warehouse.session import Session


def call_transform(load: Load, session: Session, task: Task) -> tuple[str, Columns]:
    """Returns a temporary table with the rows that refined's function makes of the changed ones."""
    from kms_pipeline.layers import frames

    workflow, name = task.workflow, options(task.workflow).python or ""
    changed = frames.read_changed(session, *task.step)
    stored = stored_columns(session, Relations.of(workflow).refined)
    if changed.empty and stored:
        columns = {column: type_ for column, type_ in stored.items() if column not in BOOKKEEPING}
        return str(scratch_table(session, "derived", columns)), columns
    function = load_function(name, load.project.root)
    result: Future[object] = Future()

    def call() -> None:
        try:
            result.set_result(function(changed.copy()))
        except BaseException as error:
            result.set_exception(KmsError(describe_exception(name, error, load.project.root)))

    # It shares the step's transaction, so it runs here. Past its timeout it is left behind.
    threading.Thread(target=call, daemon=True).start()
    while not wait([result], GLANCE).done:
        session.check_interruption()
    derived, columns = frames.store_result(session, workflow, changed, result.result())
    return str(derived), columns
