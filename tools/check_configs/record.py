"""Records what transformers' attention does under a config, for posenc to be compared with."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hollow_model import HollowModel, double_precision
from projections import sizes
from transformers import AutoConfig

LENGTH_KEYS = ["max_position_embeddings", "original_max_position_embeddings"]
WINDOW_KEYS = ["sliding_window", "local_attention", "relative_attention_max_distance"]
LONGEST_WINDOW_RUN = 512  # Longer windows are checked through the mask alone.


def integers(value: Any, keys: list[str]) -> Iterator[int]:
    """The values of these keys at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in keys and isinstance(item, int):
                yield item
            yield from integers(item, keys)


def position_runs(model: HollowModel, tokens: int) -> Iterator[list[list[int]] | None]:
    """Counted positions, then ones that end on each side of each length that the config names.

    The lengths ascend, because transformers' dynamic NTK keeps the longest that it has seen.
    """
    yield None
    config = model.config
    if config.model_type == "gptj":  # Its angles come from a table.
        lengths = {config.n_positions}
    elif hasattr(model.model, "rotary_emb") and not getattr(config, "alibi", False):
        limits = set(integers(config.to_dict(), LENGTH_KEYS))
        lengths = {limit + past for limit in limits for past in (0, 1)} | {3 * max(limits)}
    else:
        return
    has_axes = hasattr(getattr(model.model, "rotary_emb", None), "mrope_section")
    for length in sorted(length for length in lengths if length >= tokens):
        ids = [(length - 1) * token // (tokens - 1) for token in range(tokens)]
        yield [ids, [i // 2 for i in ids], [i // 3 for i in ids]] if has_axes else [ids]


def record(path: Path) -> dict[str, Any]:
    """For each stack: its sizes, and digests of its embedding and of every layer in each run."""
    whole = AutoConfig.from_pretrained(path, trust_remote_code=False)
    config = getattr(whole, "text_config", whole)
    windows = {*integers(config.to_dict(), WINDOW_KEYS)}
    windows |= {*integers(json.loads(path.read_text(encoding="utf-8")), WINDOW_KEYS)}
    tokens = 4 + max([8, *(window for window in windows if window <= LONGEST_WINDOW_RUN)])
    with double_precision():
        model = HollowModel(config)
        stacks: dict[str, Any] = {}
        for name, layers in model.attention.items():
            attention = next(iter(layers.values()))
            stacks[name] = {
                "layers": model.layer_counts.get(name, len(layers)),
                "sizes": [*sizes(attention), config.hidden_size],
                "table": model.tables.get(name),
                "sinks": hasattr(attention, "sinks"),
                "runs": [],
            }
        for positions in position_runs(model, tokens):
            model.run(tokens, positions)
            for name, stack in stacks.items():
                run = {"tokens": tokens, "positions": positions}
                outputs = [model.outputs[name].get(layer) for layer in range(stack["layers"])]
                embedding = model.embeddings.get(name, 0)
                stack["runs"].append(run | {"embedding": embedding, "outputs": outputs})
        if (longest := max(windows, default=0)) > LONGEST_WINDOW_RUN and "model" in stacks:
            means = model.mean_visible_keys(longest + 2)
            by_layer = [means.get(layer) for layer in range(stacks["model"]["layers"])]
            stacks["model"]["long_mask"] = {"keys": longest + 2, "mean_visible": by_layer}
    return stacks
