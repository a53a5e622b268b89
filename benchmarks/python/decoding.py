"""Times a step of SmolLM2's decoding after a long prompt, with each cache, interleaved in one run.

Every contender has its own cache, which holds the same prompt. They take turns to decode a few
tokens, and then take those back.
"""

import argparse
import copy
import statistics
import time
from typing import Any

import posenc
import torch
import transformers as tf
from posenc.transformers import KvCache, patch

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 8


def contenders(dtype: Any, tokens: int) -> dict[str, tuple[Any, Any]]:
    stock = tf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype)
    # The copies share the weights, so that each finds as much of them in the processor's caches.
    eager, patched, rerope = (
        copy.deepcopy(stock, {id(weights): weights for weights in stock.parameters()})
        for _ in range(3)
    )
    eager.set_attn_implementation("eager")
    patch(patched)
    patch(rerope, lambda rope: posenc.ReRope(rope, 1024))
    room = tokens + STEPS
    return {
        "stock, sdpa": (stock, tf.DynamicCache()),
        "stock, sdpa, static": (stock, tf.StaticCache(stock.config, room)),
        "stock, eager, static": (eager, tf.StaticCache(stock.config, room)),
        "patched": (patched, tf.DynamicCache()),
        "patched, static": (patched, tf.StaticCache(stock.config, room)),
        "patched, half": (patched, KvCache("float16")),
        "patched, int8": (patched, KvCache("int8")),
        "ReRoPE, half": (rerope, KvCache("float16")),
        "ReRoPE, int8": (rerope, KvCache("int8")),
    }


def fill(each: dict[str, tuple[Any, Any]], tokens: int) -> None:
    """transformers' caches take copies of one prompt's keys, since eager prefill takes minutes."""
    ids = torch.arange(tokens)[None] % 900 + 5
    first = each["patched"][0](ids, logits_to_keep=1, cache=tf.DynamicCache()).cache
    for model, cache in each.values():
        if isinstance(cache, KvCache):
            model(ids, cache=cache, logits_to_keep=1)
        else:
            for index, layer in enumerate(first.layers):
                cache.update(layer.keys, layer.values, index)


def seconds_for_a_step(model: Any, cache: Any) -> float:
    start = time.perf_counter()
    for step in range(STEPS):
        model(torch.tensor([[step + 5]]), cache=cache)
    taken = time.perf_counter() - start
    cache.crop(-STEPS)
    return taken / STEPS


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192, help="the prompt's length")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    each = contenders(getattr(torch, arguments.dtype), arguments.tokens)
    fill(each, arguments.tokens)
    rounds = [[seconds_for_a_step(*one) for one in each.values()] for _ in range(arguments.rounds)]
    times = dict(zip(each, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    best = min(seconds for name, seconds in times.items() if name.startswith("stock"))
    print(
        f"{arguments.dtype}, {torch.get_num_threads()} threads: ms, and the best stock time over it"
    )
    for name, seconds in times.items():
        print(f"{name:22} {seconds * 1e3:7.1f} {best / seconds:6.2f}x")


if __name__ == "__main__":
    main()
