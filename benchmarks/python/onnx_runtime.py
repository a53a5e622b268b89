"""Times whole encoders in ONNX Runtime, with posenc's operator and as they are usually exported.

Only t5-small downloads; the others have a checkpoint's shape and random weights.
"""

import argparse
import ctypes
import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import posenc.onnx
import transformers as tf
from onnx_exports import ENCODERS, exports_of
from posenc.onnx._families import example

Inputs = dict[str, Any]
CONTENDS = 1.1  # A usual export drops out if it takes this many times as long as the best one.


def session_of(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Otherwise a session's idle threads would spin while the next contender runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.register_custom_ops_library(posenc.onnx.library_path())
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def timed_rounds(
    sessions: dict[str, Any], inputs: Inputs, rounds: int, seconds: float
) -> dict[str, list[float]]:
    """The sessions take turns, in an order that reverses, for at least these rounds and seconds."""
    times: dict[str, list[float]] = {name: [] for name in sessions}
    order, end, done = list(sessions), time.perf_counter() + seconds, 0
    while done < rounds or time.perf_counter() < end:
        for name in order:
            start = time.perf_counter()
            sessions[name].run(None, inputs)
            times[name].append(time.perf_counter() - start)
        order.reverse()
        done += 1
    return times


def kilobytes(field: str) -> int:
    return int(re.findall(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[0])


def growth_in_a_run(path: Path, threads: int, inputs: Inputs) -> float:
    session = session_of(path, threads)
    ctypes.CDLL(None).malloc_trim(0)  # The run could hide in memory that loading has freed.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = kilobytes("VmRSS")
    session.run(None, inputs)
    return (kilobytes("VmHWM") - before) / 1024


def extra_mebibytes(path: Path, threads: int, inputs: Inputs) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(growth_in_a_run, path, threads, inputs).result()


def compare(sessions: dict[str, Any], inputs: Inputs, rounds: int) -> tuple[str, list[str]]:
    """Gives the fastest usual export, and the cells of a row."""
    outputs = {name: session.run(None, inputs)[0] for name, session in sessions.items()}
    usual = {name: session for name, session in sessions.items() if name != "posenc"}
    heat = {name: min(times) for name, times in timed_rounds(usual, inputs, 1, 1).items()}
    finalists = [name for name in usual if heat[name] <= CONTENDS * min(heat.values())]
    times = timed_rounds({n: sessions[n] for n in ("posenc", *finalists)}, inputs, rounds, 4)
    best = min(finalists, key=lambda name: statistics.median(times[name]))
    low, ratio, high = np.percentile(np.divide(times[best], times["posenc"]), [25, 50, 75])
    return best, [
        *(f"{statistics.median(times[name]) * 1e3:.1f}" for name in (best, "posenc")),
        f"{ratio:.2f} ({low:.2f} to {high:.2f})",
        f"{np.abs(outputs[best] - outputs['posenc']).max():.0e}",
    ]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ENCODERS, default=ENCODERS)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 512, 2048])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="at least this many are timed")
    parser.add_argument("--memory", action="store_true", help="also a run's extra memory, on Linux")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/onnx"), help="keeps the exports for later runs"
    )
    arguments = parser.parse_args()
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    threads = arguments.threads
    exports = {model: exports_of(model, arguments.folder) for model in arguments.models}

    print(f"ONNX Runtime {onnxruntime.__version__}, {threads} threads\n")
    titles = [
        "Model",
        "Tokens",
        "Best usual export",
        "Its ms",
        "posenc's ms",
        "Speed",
        "Difference",
    ]
    titles += ["Its MiB", "posenc's MiB"] if arguments.memory else []
    print_row(*titles)
    print_row(*["---"] * len(titles))
    for model, (config, paths) in exports.items():
        sessions = {name: session_of(path, threads) for name, path in paths.items()}
        for tokens in arguments.tokens:
            inputs = {name: x.numpy() for name, x in example(config, 1, tokens).items()}
            best, cells = compare(sessions, inputs, arguments.rounds)
            for name in (best, "posenc") if arguments.memory else ():
                cells.append(f"{extra_mebibytes(paths[name], threads, inputs):.0f}")
            print_row(model, tokens, best, *cells)


if __name__ == "__main__":
    main()
