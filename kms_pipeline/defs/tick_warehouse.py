"""The warehouse for one tick of a sensor: with the spec as it is now, on connections that outlast the tick.

A new connection has none of the server's catalog in its cache, and would cost as much as the rest of an idle tick.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse

_last: dict[Path, Warehouse] = {}
"""By the project's folder. All its sensors in this process share the connections."""
_handing_over = threading.Lock()


@contextmanager
def tick_warehouse(root: Path) -> Iterator[Warehouse]:
    """The spec is read for each tick, as it is for each run, so that the two agree after an edit."""
    warehouse = Warehouse(load_project(root))
    with _handing_over:
        if earlier := _last.get(root):
            warehouse.take_over_from(earlier)
        _last[root] = warehouse
    try:
        yield warehouse
    except BaseException:
        warehouse.close()  # The cause may lie in the connection, such as a role that was read-only at its start.
        raise
