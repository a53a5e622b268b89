"""Calls share their work among threads. Each test is a process, which may or may not have torch."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# Reading a fresh page is a fault of the thread that reads it. So faults show who has worked, where
# processor time would also count a thread that only spins.
HELPERS = """
import mmap, os, pathlib, sys, time
import numpy as np
import posenc

def faults():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return {t.name: int((t / "stat").read_text().rpartition(")")[2].split()[7]) for t in tasks}

def workers(call, expected):
    # A busy machine may leave a thread out of any one call.
    seen, deadline = set(), time.monotonic() + 60
    while len(seen) < expected and time.monotonic() < deadline:
        x = np.frombuffer(mmap.mmap(-1, 1 << 24), np.float32).reshape(1, 64, 1024, 64)
        before = faults()
        call(x)
        seen |= {thread for thread, n in faults().items() if n > before.get(thread, 0) + 50}
    assert len(seen) == expected, seen
    return seen

keys = np.ones((1, 64, 32, 64), np.float32)
cache = posenc.KvCache(heads=64, tokens=32, dim=64)
cache.append(keys, keys)
rope = posenc.Rope(64, posenc.Pairing.halves)
calls = [
    lambda x: posenc.attention(x, keys, keys),
    lambda x: posenc.attention_weights(x, keys),
    lambda x: cache.attention(x),
    lambda x: posenc.encode_keys(x, rope, in_place=True),
]
"""


def run(program: str, omp_threads: str, first: str = "") -> None:
    environment = os.environ | {"OMP_NUM_THREADS": omp_threads, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", first + HELPERS + program]
    subprocess.run(command, env=environment, check=True, timeout=300)


@pytest.mark.parametrize(("variable", "count"), [("1", 1), ("3", 3), ("3,2", 3)])
def test_without_torch_the_variable_gives_the_count(variable, count):
    program = f"""
for call in calls:
    assert workers(call, {count}) == set(faults())
assert "torch" not in sys.modules and "libgomp" not in pathlib.Path("/proc/self/maps").read_text()
"""
    run(program, variable)


@pytest.mark.parametrize(("variable", "cores"), [("", 1), ("", 2), ("0", 2), ("many", 2)])
def test_without_a_count_the_allowed_cores_give_it(variable, cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    confine = f"import os; os.sched_setaffinity(0, {allowed})"
    run(f"assert workers(calls[0], {len(allowed)}) == set(faults())", variable, first=confine)


@pytest.mark.parametrize("first", ["import torch", ""])
def test_with_torch_its_own_threads_work(first):
    program = """
workers(calls[0], 2)
import torch
torch.set_num_threads(3)
torch.ones(1 << 22).sin()
of_torch = set(faults())
for call in calls:
    assert workers(call, 3) <= of_torch
assert set(faults()) == of_torch
torch.set_num_threads(1)
assert workers(calls[0], 1) == {str(os.getpid())}
"""
    run(program, "2", first)


def test_python_threads_share_the_pool_and_may_outlive_the_program():
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor

inputs = np.random.default_rng(0).normal(size=(4, 1, 4, 64, 32))
attend = lambda x: posenc.attention(x, x, x)
expected = [attend(x) for x in inputs]
with ThreadPoolExecutor(4) as callers:
    for _ in range(200):
        assert np.array_equal(list(callers.map(attend, inputs)), expected)

def attend_for_ever():
    while True:
        attend(inputs[0])

threading.Thread(target=attend_for_ever, daemon=True).start()
attend(inputs[1])
"""
    run(program, "3")


def test_a_forked_child_starts_threads_of_its_own():
    program = """
workers(calls[0], 2)
if os.fork() == 0:
    workers(calls[0], 2)
    sys.exit()
assert os.wait()[1] == 0
workers(calls[0], 2)
"""
    run(program, "2")
