"""Times whole encoders in ONNX Runtime, with posenc's operator and as they are usually exported.

Only t5-small downloads; the others have a checkpoint's shape and random weights.
"""

import argparse
import ctypes
import multiprocessing
import re
import statistics
import sys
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
Sessions = dict[str, list[Any]]  # By contender.
FINALISTS = 2  # Of the usual exports.


def session_of(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Otherwise a session's idle threads would spin while the next contender runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.register_custom_ops_library(posenc.onnx.library_path())
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def mirrored_sessions(paths: dict[str, Path], threads: int) -> Sessions:
    """A process's first sessions can be several percent slower, so a contender gets two places."""
    sessions: Sessions = {name: [] for name in paths}
    for name in [*paths, *reversed(paths)]:
        sessions[name].append(session_of(paths[name], threads))
    return sessions


def timed_rounds(
    sessions: Sessions, inputs: Inputs, rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Each contender's mean time in each round. They take turns, in an order that reverses."""
    times: dict[str, list[float]] = {name: [] for name in sessions}
    order = [(name, session) for name, copies in sessions.items() for session in copies]
    end, done = time.perf_counter() + seconds, 0
    while done < rounds or time.perf_counter() < end:
        for each in times.values():
            each.append(0)
        for name, session in order:
            start = time.perf_counter()
            session.run(None, inputs)
            times[name][-1] += (time.perf_counter() - start) / len(sessions[name])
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


def compare(sessions: Sessions, inputs: Inputs, rounds: int) -> tuple[str, list[str]]:
    """Gives the fastest usual export, and the cells of a row."""
    # A session's first run at a length is not timed, as it grows the session's memory.
    outputs = {name: late.run(None, inputs)[0] for name, (_, late) in sessions.items()}
    usual = {name: [late] for name, (_, late) in sessions.items() if name != "posenc"}
    heats = timed_rounds(usual, inputs, rounds=1, seconds=3)
    finalists = sorted(usual, key=lambda name: statistics.median(heats[name]))[:FINALISTS]
    final = {name: sessions[name] for name in ("posenc", *finalists)}
    for early, _ in final.values():
        early.run(None, inputs)
    times = timed_rounds(final, inputs, rounds, seconds=6)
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
    parser.add_argument("--rounds", type=int, default=3, help="at least this many are timed")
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
    titles += ["Extra MiB"]
    print_row(*titles)
    print_row(*["---"] * len(titles))
    for model, (config, paths) in exports.items():
        sessions = mirrored_sessions(paths, threads)
        for tokens in arguments.tokens:
            inputs = {name: x.numpy() for name, x in example(config, 1, tokens).items()}
            best, cells = compare(sessions, inputs, arguments.rounds)
            memory = ""
            if tokens == max(arguments.tokens) and sys.platform == "linux":
                sizes = (extra_mebibytes(paths[name], threads, inputs) for name in (best, "posenc"))
                memory = "{:.0f} and {:.0f}".format(*sizes)
            print_row(model, tokens, best, *cells, memory)
        del sessions  # The next model's need the memory.


if __name__ == "__main__":
    main()
