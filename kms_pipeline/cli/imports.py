"""Makes the slow imports of a command quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Imports make many objects that stay, so looking for garbage among them is time lost, at exit too."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
