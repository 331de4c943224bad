"""A clock that stands still while the process does, as after Ctrl-Z or in a sleeping laptop."""

import threading
import time
from typing import Self

BEAT_SECONDS, MIN_PAUSE_SECONDS = 0.05, 0.5


class RunningClock:
    """Tells the time without its pauses. Use it as a context manager.

    A thread looks at the time many times a second, and so notices when it was kept from doing so.
    A step that is merely slow, or that waits for a GPU, does not keep it.
    """

    def __init__(self) -> None:
        self._paused_seconds = 0.0
        self._lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self._last_beat = time.monotonic(), time.process_time()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    def now(self) -> float:
        """Return the seconds since an arbitrary start."""
        with self._lock:
            (wall, cpu), beat = self._last_beat, (time.monotonic(), time.process_time())
            # A long call that holds the GIL also delays the beat, but it uses the CPU meanwhile.
            idle = (beat[0] - wall) - (beat[1] - cpu)
            if idle > MIN_PAUSE_SECONDS:
                self._paused_seconds += idle
            self._last_beat = beat
            return time.perf_counter() - self._paused_seconds

    def _keep_beating(self) -> None:
        while not self._closed.wait(BEAT_SECONDS):
            self.now()
