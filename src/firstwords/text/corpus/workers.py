"""Maps a function over a stream in worker processes.

This uses loky, whose workers, unlike the standard library's, neither fork nor rerun the user's
script.
"""

import multiprocessing
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypeVar

import loky

from firstwords.core.processes import isolated_environment

# The single process that reads and writes the files cannot keep more workers busy.
MAX_WORKERS = 4

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T], min_items: int = 4) -> Iterator[R]:
    """Yield `work(item)` for each item in order, with only a few items in memory at a time.

    Fewer than `min_items` items are processed in this process, as they do not repay starting
    workers.
    """
    rest = iter(items)
    first = list(islice(rest, min_items))
    workers = min(loky.cpu_count(), MAX_WORKERS)
    if len(first) < min_items or workers < 2 or multiprocessing.current_process().daemon:
        yield from map(work, chain(first, rest))
        return
    # A worker that waits for a slow reader ends. loky then starts another, and nothing is lost.
    warnings.filterwarnings("ignore", "A worker stopped while", module="loky")
    executor = loky.get_reusable_executor(workers, timeout=5, env=isolated_environment())
    pending: deque[Future[R]] = deque()
    for item in chain(first, rest):
        pending.append(executor.submit(work, item))
        if len(pending) > 2 * workers:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
