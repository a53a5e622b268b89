"""The problems that make up the comparison."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import torch
from problem import Layer, Problem

MODELS = [(32, 8, 128), (32, 32, 128), (9, 3, 64)]  # query heads, KV heads and width
CACHES = {"float": torch.float32, "half": torch.float16, "int8": torch.int8}
ENCODERS = [(32, 12, 128, 64), (1, 12, 197, 64), (512, 3, 49, 32), (64, 12, 16, 32)]
QUERY_COUNTS = [1, 4, 16, 64]
DECODING = [  # the model, its keys and its queries
    (MODELS[0], 1024, 1),
    (MODELS[0], 32768, 1),
    (MODELS[2], 1024, 1),
    (MODELS[2], 32768, 1),
    (MODELS[0], 4096, 48),
    ((8, 1, 128), 2048, 1),
]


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


def decoding_rows() -> Iterator[Row]:
    for kind, ((heads, kv_heads, dim), keys, queries) in product(("half", "int8"), DECODING):
        asking = f"{queries} queries on " if queries > 1 else ""
        yield Row(
            f"decode/{kind}/{heads}_{kv_heads}x{dim}/{keys}",
            f"Decoding, {kind}, {heads}/{kv_heads} × {dim}, {asking}{keys} keys",
            Problem("decode", "none", keys, dim, heads, kv_heads, CACHES[kind], new_tokens=queries),
            0.5,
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
        Row("decode/float/32_8x128/32768", "Decoding, float, 32/8 × 128, 32768 keys", decode),
        *decoding_rows(),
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
