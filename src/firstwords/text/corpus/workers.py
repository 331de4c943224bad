"""Spreads a stream of work over the cores."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypeVar

# Unlike the standard library's, its processes neither fork nor run the user's script again.
import loky

# The one process that reads and writes cannot feed more.
MOST_WORKERS = 4

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T], least: int = 4) -> Iterator[R]:
    """In order, with only a few in memory. Under `least` items are not worth a process."""
    rest = iter(items)
    first = list(islice(rest, least))
    workers = min(loky.cpu_count(), MOST_WORKERS)
    if len(first) < least or workers < 2 or multiprocessing.current_process().daemon:
        yield from map(work, chain(first, rest))
        return
    executor = loky.get_reusable_executor(workers, timeout=5)
    pending: deque[Future[R]] = deque()
    for item in chain(first, rest):
        pending.append(executor.submit(work, item))
        if len(pending) > 2 * workers:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
