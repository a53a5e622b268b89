"""A forked child computes. The parent is a process of its own, so that it has two threads."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, threading
import numpy as np
import posenc

x = np.random.default_rng(0).normal(size=(1, 4, 512, 32))
weights = np.exp(x @ x.swapaxes(2, 3) / 32**0.5)
expected = weights / weights.sum(3, keepdims=True) @ x
cache = posenc.KvCache(heads=4, tokens=512, dim=32, dtype="float64")
cache.append(x, x)

def is_right():
    return np.allclose([posenc.attention(x, x, x), cache.attention(x)], expected)

def keep_the_cache_busy():
    while not done.is_set():
        cache.attention(x)

assert is_right()
done = threading.Event()
threading.Thread(target=keep_the_cache_busy).start()
try:
    for _ in range(3):
        if os.fork() == 0:
            signal.alarm(60)  # Ends a child that hangs.
            os._exit(0 if is_right() else 1)
        assert os.wait()[1] == 0 and is_right()
finally:
    done.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
@pytest.mark.parametrize("first", ["", "import torch"])
def test_a_child_of_a_process_that_has_used_threads(first):
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", first + PROGRAM], env=environment, check=True)
