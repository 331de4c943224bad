"""Worker processes that call the methods of an object whose tensors are in shared memory.

The main process takes calls from the same queue as the workers. So a worker that is slow, or has
not started yet, only does fewer of them. `torch.multiprocessing` alone would open a file for each
shared tensor, and its way of starting processes runs the user's script again.
"""

import io
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from multiprocessing.util import Finalize
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import torch
import torch.multiprocessing  # teaches `Connection.send` to pass a shared tensor by its handle
from loky.backend.process import LokyProcess
from torch import Tensor

from firstwords.core.errors import FirstwordsError
from firstwords.core.processes import isolated_environment

from .device import choose_device

# Some libraries round differently at another alignment. This is the one of PyTorch's allocator.
ALIGNMENT = 64
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KILL = signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL


@dataclass(frozen=True, eq=False)
class Replica:
    """A pickled object, and the block of shared memory into which its shared tensors point."""

    memory: Tensor
    pickled: bytes

    @classmethod
    def of(cls, original: object, shared: Sequence[Tensor]) -> "Replica":
        """Move the `shared` tensors into shared memory, in place, and pickle `original`.

        Raises `RuntimeError` if the system has too little shared memory.
        """
        sizes = [-(-max(tensor.nbytes, 1) // ALIGNMENT) * ALIGNMENT for tensor in shared]
        memory, start = torch.empty(sum(sizes), dtype=torch.uint8).share_memory_(), 0
        for tensor, size in zip(shared, sizes, strict=True):
            tensor.data = _view(memory, start, tensor.dtype, tensor.shape).copy_(tensor.detach())
            start += size

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                if type(value) is not Tensor:
                    return None
                start = value.data_ptr() - memory.data_ptr()
                return (start, value.dtype, value.shape) if 0 <= start < len(memory) else None

        Pickler(pickled := io.BytesIO()).dump(original)
        return cls(memory, pickled.getvalue())

    def load(self) -> Any:
        memory = self.memory

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: Any) -> Tensor:
                return _view(memory, *place)

        return Unpickler(io.BytesIO(self.pickled)).load()


def _view(memory: Tensor, start: int, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    """Going through numpy gives the tensor a storage of its own, so that it is saved by itself."""
    part = memory.numpy()[start : start + shape.numel() * dtype.itemsize]
    return torch.from_numpy(part).view(dtype).view(shape)


class _Call(NamedTuple):
    replica: Replica
    method: str
    arguments: tuple[Any, ...]
    result: Future[Any]


class WorkerPool:
    """Processes of one thread each. A thread of the main process hands each one its calls."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._workers: list[tuple[LokyProcess, threading.Event]] = []

    def resize(self, count: int) -> None:
        """Have `count` workers. New ones take some seconds to start, and nothing waits for them."""
        if count < len(self._workers):
            self.stop()
        if not self._workers:
            # At exit, Python would send the workers a SIGTERM, which they ignore, and then wait.
            Finalize(None, self.stop, exitpriority=0)
        while len(self._workers) < count:
            (ours, theirs), ready = Pipe(), threading.Event()
            variables = isolated_environment() | _ONE_THREAD
            process = LokyProcess(target=_work, args=(theirs,), daemon=True, env=variables)
            with _stop_signals_blocked():
                process.start()
            theirs.close()
            threading.Thread(target=_serve, args=(ours, self._calls, ready), daemon=True).start()
            self._workers.append((process, ready))

    def wait_until_started(self) -> None:
        for _, ready in self._workers:
            ready.wait()

    def map(self, original: Any, replica: Replica, method: str, calls: Sequence[Any]) -> list[Any]:
        """Call a method with each tuple of arguments, on `original` or on a worker's replica."""
        queued = [_Call(replica, method, arguments, Future()) for arguments in calls]
        for call in queued:
            self._calls.put(call)
        with suppress(Empty):
            while own := self._calls.get_nowait():
                own.result.set_result(getattr(original, own.method)(*own.arguments))
        return [call.result.result() for call in queued]

    def stop(self) -> None:
        """End the workers. The pool can be used again."""
        for process, _ in self._workers:
            self._calls.put(None)
            if process.is_alive():
                os.kill(process.pid, _KILL)
            process.join()
        self._calls, self._workers = SimpleQueue(), []


# One pool serves all the train steps of a process, as the trials that time a model make several.
POOL = WorkerPool()


def _serve(worker: Connection, calls: SimpleQueue[_Call | None], ready: threading.Event) -> None:
    """Hand calls to one worker. If it fails to start, the others do its share."""
    with worker:
        try:
            worker.recv()
        except (EOFError, OSError):
            return
        finally:
            ready.set()
        installed = None
        while call := calls.get():
            try:
                replica = None if call.replica is installed else call.replica
                worker.send((replica, call.method, call.arguments))
                installed, answer = call.replica, worker.recv()
            except (EOFError, OSError):
                answer = FirstwordsError(
                    "A worker process was killed, perhaps for lack of memory. Run the same command "
                    "to go on from the last checkpoint, with a lower --threads if it happens again."
                )
            except Exception as error:  # or else the main thread would wait for ever
                answer = error
            if isinstance(answer, Exception):
                call.result.set_exception(answer)
            else:
                call.result.set_result(answer)


def _work(main: Connection) -> None:
    """Answer calls until the main process ends. It alone decides what a Ctrl-C means."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)
    choose_device("cpu")
    target = None
    with suppress(EOFError, OSError):
        main.send("started")
        while True:
            replica, method, arguments = main.recv()
            try:
                target = replica.load() if replica else target
                answer = getattr(target, method)(*arguments)
            except Exception as error:  # the main process raises it
                answer = error
            main.send(answer)


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A process inherits the mask, and so is safe from Ctrl-C while it imports PyTorch."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
