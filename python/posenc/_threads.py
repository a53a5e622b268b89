"""How many threads a call uses, and whose they are."""

import ctypes
import os

import posenc._arrays as _arrays
import posenc._core as _core

OMP_PAUSE_SOFT = 1


def count_without_torch() -> int:
    # The variable may list a count for each level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


COUNT_WITHOUT_TORCH = count_without_torch()


def threads() -> int:
    return _arrays.torch.get_num_threads() if _arrays.torch else COUNT_WITHOUT_TORCH


def share_threads_with(library: str) -> None:
    """Runs later calls on that library's OpenMP threads, if it has any.

    Those spin for a while after each of its operations, and would take cores from a second pool.
    """
    if os.name != "posix":
        return
    # As for the dynamic linker, a preloaded runtime comes before the library's own.
    for runtime in ctypes.CDLL(None), ctypes.CDLL(library):
        if hasattr(runtime, "GOMP_parallel") and hasattr(runtime, "omp_pause_resource_all"):
            break
    else:
        return
    # A forked child has none of the threads, but libgomp would wait for them. Once they are
    # released, the parent and the child each start their own.
    os.register_at_fork(before=lambda: runtime.omp_pause_resource_all(OMP_PAUSE_SOFT))
    _core.use_openmp(ctypes.c_size_t.from_buffer(runtime.GOMP_parallel).value)


if hasattr(os, "register_at_fork"):
    # Another Python thread may start a pool between the first of these and the fork.
    os.register_at_fork(before=_core.release_threads, after_in_child=_core.forget_threads)
