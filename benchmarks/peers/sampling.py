"""Times one contender, undisturbed by the threads of the one before it."""

import math
import threading
import time
from contextlib import suppress
from pathlib import Path

from problem import Contender

SHORTEST_SAMPLE = 0.002  # seconds; shorter calls are repeated
POLL = 0.002  # seconds
LONGEST_PAUSE = 2.0  # seconds


def others_are_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread may have just ended.
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def pause() -> None:
    """Waits for the other threads to sleep. Each pool spins for a time of its own after a call."""
    deadline = time.perf_counter() + LONGEST_PAUSE
    time.sleep(POLL)
    while others_are_running():
        if time.perf_counter() > deadline:
            raise SystemExit("error: a library's threads keep spinning, and would slow the others")
        time.sleep(POLL)


def timed(contender: Contender, calls: int = 1) -> float:
    run = contender.run
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def sample(contender: Contender, threads: int, expected: float, is_long: bool) -> float:
    """The seconds for one call. `expected` is the least that it has taken so far."""
    calls = math.ceil(SHORTEST_SAMPLE / expected)
    if threads > 1:
        pause()
    if (threads > 1 or calls > 1) and not is_long:
        contender.run()  # This wakes its threads, and fills the processor's caches.
    return timed(contender, calls)
