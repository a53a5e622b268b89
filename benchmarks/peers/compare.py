"""Runs posenc and its peers on the same inputs, in turns, on one thread."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import onnxruntime
import openvino
import report
import torch
import transformers
import with_onnx
import with_openvino
import with_posenc
import with_torch
import with_transformers
from problem import Layer, Problem
from race import race
from threadpoolctl import threadpool_info
from tqdm import tqdm

import posenc

RESULTS = Path(__file__).resolve().parents[2] / "build" / "peers"
MODELS = [(32, 8, 128), (32, 32, 128), (9, 3, 64)]  # query heads, KV heads and width
CACHES = {"float": torch.float32, "half": torch.float16}
ENCODERS = [(32, 12, 128, 64), (1, 12, 197, 64), (512, 3, 49, 32), (64, 12, 16, 32)]
QUERY_COUNTS = [1, 2, 4, 8, 12, 13, 16, 17, 24, 32, 33, 48, 64]


@dataclass
class Row:
    name: str
    title: str
    problem: Problem
    effort: float = 1  # times --seconds


def query_rows(counts: list[int]) -> Iterator[Row]:
    for (heads, kv_heads, dim), (kind, storage), count in product(MODELS, CACHES.items(), counts):
        yield Row(
            f"queries/{heads}_{kv_heads}x{dim}/{kind}/{count}",
            f"{heads}/{kv_heads} × {dim}, {kind}",
            Problem("decode", "none", 4096, dim, heads, kv_heads, storage, new_tokens=count),
            0.125,
        )


def short_rows() -> Iterator[Row]:
    for heads, kv_heads, dim in (MODELS[0], MODELS[2]):
        yield Row(
            f"prompt/{heads}_{kv_heads}x{dim}",
            f"RoPE prompt of 32 tokens, {heads}/{kv_heads} × {dim}",
            Problem("prefill", "rope_adjacent", 32, dim, heads, kv_heads),
            0.25,
        )
    for batch, heads, tokens, dim in ENCODERS:
        yield Row(
            f"encoder/{batch}x{heads}x{tokens}x{dim}",
            f"No mask, {batch} × {heads} heads × {tokens} tokens × {dim}",
            Problem("prefill", "none", tokens, dim, heads, heads, batch=batch, causal=False),
            effort=0.25,
        )


def layer_rows() -> Iterator[Row]:
    layers: list[tuple[Layer, str, tuple[int, int, int, int]]] = [
        ("deberta", "DeBERTa, 512 tokens", (1, 12, 512, 64)),
        ("deberta", "DeBERTa, 2048 tokens", (1, 12, 2048, 64)),
        ("conformer", "Conformer, 2048 frames", (1, 8, 2048, 64)),
        ("sam", "SAM, 64 × 64 patches", (1, 12, 4096, 64)),
        ("swin", "Swin, 512 windows of 7 × 7", (512, 3, 49, 32)),
    ]
    for name, title, (batch, heads, tokens, dim) in layers:
        p = Problem("layer", name, tokens, dim, heads, heads, batch=batch, causal=False)
        yield Row(f"layer/{name}/{tokens}", title, p)


def rows(query_counts: list[int]) -> list[Row]:
    decode = Problem("decode", "none", 32768, heads=32)
    rotate = Problem("rotate", "rope_halves", 4096, heads=32)
    prefill = Problem("prefill", "none", 2048)
    train = Problem("train", "none", 2048, dim=64)
    return [
        Row("prefill/512", "Prefill, 512 tokens", replace(prefill, tokens=512), 0.5),
        Row("prefill/2048", "Prefill, 2048 tokens", prefill),
        Row("prefill/8192", "Prefill, 8192 tokens", replace(prefill, tokens=8192), 4),
        Row("prefill/width_64", "Prefill, 2048 tokens, width 64", replace(prefill, dim=64)),
        Row(
            "prefill/rope", "RoPE prefill, 2048 tokens", replace(prefill, encoding="rope_adjacent")
        ),
        Row("prefill/t5", "T5 prefill, 2048 tokens", replace(prefill, encoding="t5")),
        Row(
            "alibi",
            "ALiBi prefill, 32768 tokens, width 64",
            Problem("prefill", "alibi", 32768, dim=64),
        ),
        Row("decode/float", "Decoding, 32768 keys", decode),
        Row(
            "decode/half", "Decoding, half cache", replace(decode, storage=torch.float16), 0.5
        ),
        Row("rope_alone/halves", "RoPE alone, halves", rotate, 0.25),
        Row(
            "rope_alone/adjacent",
            "RoPE alone, adjacent",
            replace(rotate, encoding="rope_adjacent"),
            0.25,
        ),
        Row("train/none", "Forward and backward", train),
        Row("train/t5", "Forward and backward, T5", replace(train, encoding="t5")),
        Row("train/shaw", "Forward and backward, Shaw", replace(train, encoding="shaw")),
        *layer_rows(),
        *short_rows(),
        *query_rows(query_counts),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/peers/run", description=__doc__)
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--seconds", type=int, default=4, help="the least time for a usual row")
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
        f"transformers {transformers.__version__}."
    )


def measure(row: Row, arguments: argparse.Namespace) -> report.Outcome:
    # A copy, so that its tensors are freed when the row is done.
    shrinks = arguments.smoke and row.problem.tokens >= 512
    p = replace(row.problem, tokens=row.problem.tokens // (16 if shrinks else 1))
    peers = [with_transformers] if p.task == "layer" else [with_torch, with_onnx, with_openvino]
    contenders = [with_posenc.contender(p), *(way for peer in peers for way in peer.contenders(p))]
    seconds = 0 if arguments.smoke else row.effort * arguments.seconds
    queries = p.queries if row.name.startswith("queries/") else None
    return report.Outcome(row.name, row.title, queries, race(p, contenders, seconds))


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    parts = arguments.rows or [""]
    chosen = [row for row in rows(arguments.queries) if any(part in row.name for part in parts)]
    caption = "A smoke run: its figures mean nothing." if arguments.smoke else versions()
    outcomes = []
    with tqdm(chosen, bar_format="{desc:28} {bar:20} {n}/{total} rows, {elapsed}") as progress:
        for row in progress:
            progress.set_description_str(row.name)
            outcomes.append(measure(row, arguments))
            # After each row, so that an interrupted run keeps what it has.
            (arguments.out / "peers.md").write_text(
                f"{caption}\n\n{report.summary(outcomes)}\n{report.every_method(outcomes)}",
                encoding="utf-8",
            )
    print(f"{caption}\n\n{report.summary(outcomes)}")
    report.plot(outcomes, caption, arguments.out / "peers.png")
    print(f"Wrote peers.md, with every method tried, and peers.png in {arguments.out}")


if __name__ == "__main__":
    main()
