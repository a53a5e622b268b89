"""Runs posenc and its peers on the same inputs, in turns, on each number of threads."""

import argparse
import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import ggml
import onnxruntime
import openvino
import posenc
import report
import torch
import transformers
import with_ggml
import with_onnx
import with_openvino
import with_posenc
import with_torch
import with_transformers
from plot import plot
from problem import Contender, Problem
from race import race
from rows import QUERY_COUNTS, Row, rows
from threadpoolctl import threadpool_info
from tqdm import tqdm

RESULTS = Path(__file__).resolve().parents[2] / "build" / "peers"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/peers/run", description=__doc__)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("parts", nargs="*", metavar="PART", help="short for --rows")
    parser.add_argument(
        "--rows",
        nargs="+",
        metavar="PART",
        default=[],
        help="only the rows whose names contain one of these",
    )
    parser.add_argument(
        "--threads",
        type=int,
        nargs="+",
        choices=range(1, cores + 1),
        metavar="N",
        default=[1, 2][:cores],
        help="the numbers of threads to run each row on; by default 1 and 2",
    )
    parser.add_argument("--seconds", type=float, default=2, help="the least time for a usual row")
    parser.add_argument(
        "--queries",
        type=int,
        nargs="+",
        choices=range(1, 65),
        metavar="N",
        default=QUERY_COUNTS,
        help="the numbers of queries on a cache, from 1 to 64",
    )
    parser.add_argument("--smoke", action="store_true", help="1/16 of each length, to see all run")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for results")
    arguments = parser.parse_args()
    arguments.rows += arguments.parts
    names = [row.name for row in rows(arguments.queries)]
    for part in arguments.rows:
        if not any(part in name for name in names):
            parser.error(f"no row's name contains '{part}'. The rows are: {', '.join(names)}")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    return arguments


def versions() -> str:
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    kernels = f" ({blas['architecture']} kernels)" if "architecture" in blas else ""
    return (
        f"posenc with {posenc.active_instruction_set()}; PyTorch {torch.__version__} on "
        f"{blas['internal_api']} {blas['version']}{kernels}; "
        f"ONNX Runtime {onnxruntime.__version__}; OpenVINO {openvino.__version__.split('-')[0]}; "
        f"ggml {ggml.ggml_version().decode()}; transformers {transformers.__version__}."
    )


def require_fair_libraries() -> None:
    if not ggml.ggml_cpu_has_llamafile():
        raise SystemExit("error: ggml was built without its llamafile kernels")
    # Each runtime keeps its own thread count, and torch sets only that of its own.
    runtimes = [pool["filepath"] for pool in threadpool_info() if pool["user_api"] == "openmp"]
    if len(runtimes) > 1:
        raise SystemExit(f"error: the libraries must share one OpenMP runtime, not {runtimes}")


def contenders(p: Problem) -> list[Contender]:
    peers = [with_torch.contenders, with_onnx.contenders, with_openvino.contenders]
    if p.task == "layer":
        peers = [with_transformers.contenders]
    elif p.storage == torch.int8:
        peers = [with_ggml.contenders]
    else:
        peers.append(with_ggml.contenders)
    return [with_posenc.contender(p), *(way for peer in peers for way in peer(p))]


def measure(row: Row, threads: int, arguments: argparse.Namespace) -> report.Outcome:
    # A copy, so that its tensors are freed when the row is done.
    shrinks = arguments.smoke and row.problem.tokens >= 512
    p = replace(row.problem, tokens=row.problem.tokens // (16 if shrinks else 1), threads=threads)
    torch.set_num_threads(threads)  # posenc and PyTorch's BLAS follow this too.
    seconds = 0 if arguments.smoke else row.effort * arguments.seconds
    queries = p.queries if row.name.startswith("queries/") else None
    return report.Outcome(row.name, row.title, threads, queries, race(p, contenders(p), seconds))


def main() -> None:
    arguments = parse_arguments()
    require_fair_libraries()
    parts = arguments.rows or [""]
    chosen = [row for row in rows(arguments.queries) if any(part in row.name for part in parts)]
    races = list(product(chosen, sorted(set(arguments.threads))))
    caption = "A smoke run: its figures mean nothing." if arguments.smoke else versions()
    outcomes = []
    with tqdm(races, bar_format="{desc:30} {bar:20} {n}/{total}, {elapsed}") as progress:
        for row, threads in progress:
            progress.set_description_str(row.name)
            outcomes.append(measure(row, threads, arguments))
            # After each row, so that an interrupted run keeps what it has.
            (arguments.out / "peers.md").write_text(
                f"{caption}\n\n{report.summary(outcomes)}\n{report.every_method(outcomes)}",
                encoding="utf-8",
            )
    print(f"{caption}\n\n{report.summary(outcomes)}")
    plot(outcomes, caption, arguments.out / "peers.png")
    print(f"Wrote peers.md, with every method tried, and peers.png in {arguments.out}")


if __name__ == "__main__":
    main()
