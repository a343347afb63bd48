"""Lets one part of a load work on its next item while the following part takes this one."""

from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def ahead(items: Generator[Item, None, None]) -> Iterator[Iterator[Item]]:
    """The generator starts at once, in a thread of its own, and stays one item ahead. No item may be None."""

    def taken(coming: Future[Item | None]) -> Iterator[Item]:
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

    with closing(items), ThreadPoolExecutor(1, thread_name_prefix="ahead") as pool:
        yield taken(pool.submit(next, items, None))
