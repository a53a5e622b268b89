"""Records what transformers' attention does under a config, as named numbers.

A record's plan says what was run. From it config_facts.hpp gives posenc's numbers.
"""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import noise as seeds
import torch
from hollow_model import POSITIONS, HollowModel, double_precision
from layout import TINY, VISIBLE, Attention, Place, Tracer
from models import TOKENS, build, image_grid, inputs_for
from noise import digest, noise
from torch import Tensor
from transformers import PreTrainedConfig

LENGTH_KEYS = ["max_position_embeddings", "original_max_position_embeddings"]
CROSS = re.compile(r"encoder_attn|EncDecAttention|cross_?att")
SOFTMAX = torch.softmax

Stack = dict[int, Attention]


class Record(NamedTuple):
    plan: dict[str, Any]
    facts: dict[str, float]


def values_of(value: Any, keys: list[str]) -> Iterator[Any]:
    """The values of these keys at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [item] if key in keys and item else values_of(item, keys)


def sort_into_stacks(model: HollowModel, layers: list[Attention]) -> dict[str, tuple[int, Stack]]:
    """For each stack, the number of its layers and those that have attention."""
    stacks = defaultdict(list)
    has_two = any(CROSS.search(layer.module) for layer in layers)
    for layer in layers:
        name = "decoder" if "decoder" in layer.module else "encoder"
        name = "cross-attention" if CROSS.search(layer.module) else name
        stacks[name if has_two else "model"].append(layer)
    numbered = {}
    for name, stack in stacks.items():
        paths = [re.fullmatch(r"(.*?)\.(\d+)\b(.*)", layer.module) for layer in stack]
        by_path = {int(path[2]): layer for path, layer in zip(paths, stack, strict=True) if path}
        if paths[0] and len(by_path) == len(stack):
            numbered[name] = len(model.model.get_submodule(paths[0][1])), by_path
        else:  # Layers are nested in stages, or one runs many times.
            numbered[name] = len(stack), dict(enumerate(stack))
    return numbered


def far_lengths(model: HollowModel) -> list[int]:
    """Lengths on each side of any at which the frequencies may change, and one far beyond.

    They ascend, because transformers' dynamic NTK keeps the longest that it has seen.
    """
    settings = model.model.config.to_dict()
    rotates = any(hasattr(module, "rope_type") for module in model.model.modules())
    names = inspect.signature(model.model.forward).parameters
    if not rotates or "position_ids" not in names or "input_ids" not in names:
        return []
    # These two go by a token's index, whatever its position.
    if settings.get("attn_temperature_tuning") or settings.get("alibi"):
        return []
    limits = {*values_of(settings, LENGTH_KEYS)} or {TOKENS}
    switches = {"dynamic", "longrope"} & {*values_of(settings, ["rope_type"])}
    near = {limit + past for limit in limits for past in (0, 1) if switches}
    return sorted(length for length in near | {3 * max(limits)} if length >= TOKENS)


class Feeder:
    """Puts known noise where the tracer found queries, keys, values and tables."""

    def __init__(self, model: HollowModel, tracer: Tracer) -> None:
        self.model, self.tracer = model, tracer
        self.fed: dict[int, Tensor] = {}
        self.table_sources: set[int] = set()
        self.owners: dict[tuple[str, int | str], int] = {}
        self.facts: dict[str, float] = {}
        self.given: list[Tensor] = []
        self.decoder_start = 0
        for name, module in model.model.named_modules():
            if name.endswith("decoder"):
                module.register_forward_pre_hook(self.start_decoder)
        for name, parameter in model.parameters.items():
            parameter.requires_grad_(False)
            if "sink" in name.rpartition(".")[2]:
                parameter.data = noise(seeds.SINK, *parameter.shape)
            elif POSITIONS.search(name):
                parameter.data = noise(seeds.EMBEDDING, *parameter.shape)

    def start_decoder(self, *_: Any) -> None:
        self.decoder_start = len(self.given)

    def put(self, place: Place, values: Tensor) -> None:
        size = math.prod(self.tracer.shapes[place.source])
        flat = self.fed.setdefault(place.source, torch.full((size,), TINY))
        flat[place.indices(len(values))] = values

    def feed(self, stack: str, index: int, layer: Attention) -> None:
        assert layer.value_place is not None, f"{layer.module} has no values"
        kv_heads, value_dim = layer.value_place.first_token.shape
        widths = [place.first_token.shape[1] for place in layer.key_places]
        # One key for all heads, as latent attention needs. The values tell heads apart.
        key_parts = noise(seeds.KEY, layer.keys, 1, sum(widths)).split(widths, -1)
        for place, part in zip(layer.key_places, key_parts, strict=True):
            self.put(place, part)
        for place in layer.query_places:
            seed = seeds.QUERY if place.first_token.shape[1] == sum(widths) else seeds.DATA
            self.put(place, noise(seed, layer.queries, *place.first_token.shape))
        self.put(layer.value_place, noise(seeds.VALUE, layer.keys, kv_heads, value_dim))

        facts = {"heads": layer.heads, "KV heads": kv_heads, "head width": sum(widths)}
        facts |= {"value width": value_dim, "queries": layer.queries}
        facts["keys from"] = self.owners.setdefault((stack, layer.value_place.source), index)
        block = self.model.model.get_submodule(layer.module.rpartition(".attention")[0])
        if shift := getattr(block, "shift_size", 0):
            facts["shift"] = shift
        for number, table in enumerate(layer.tables):
            owner = self.owners.setdefault((stack, table), index)
            seed = seeds.FIRST_TABLE + owner * seeds.TABLES_IN_A_LAYER + number
            if isinstance(table, str):
                parameter = self.model.parameters[table]
                values = parameter.data = noise(seed, *parameter.shape)
            else:
                values = self.fed[table] = noise(seed, *self.tracer.shapes[table])
                self.table_sources.add(table)
            facts[f"table {number} rows"] = values.numel() // values.shape[-1]
            facts[f"table {number} columns"] = values.shape[-1]
        self.facts |= {f"{stack} {index} {name}": value for name, value in facts.items()}

    def source(self, given: Tensor, shape: Sequence[int], weight: Tensor | None = None) -> Tensor:
        fed = self.fed.get(len(self.given))
        self.given.append(given)
        return torch.full(tuple(shape), TINY) if fed is None else fed.reshape(shape).clone()

    def softmax(self, module: str, scores: Tensor) -> Tensor:
        return SOFTMAX(scores, -1)

    def output(self, layer: Attention) -> float:
        assert layer.value_place is not None
        count = layer.queries * layer.heads * layer.value_place.first_token.shape[1]
        return digest(self.given[layer.output].flatten()[:count] / layer.gate)

    def embedding(self, first: Attention) -> float:
        """The tokens are zero, so what first reaches a source is the sum of their positions."""
        sources = range(self.decoder_start * (self.decoder_start < first.output), first.output)
        inputs = [self.given[n] for n in sources if n not in self.table_sources]
        return next((digest(x) for x in inputs if x.abs().max() > VISIBLE), 0)

    def embedding_table(self, stack: str) -> int:
        tables = [
            p
            for name, p in self.model.parameters.items()
            if POSITIONS.search(name) and (stack == "model" or stack in name)
        ]
        return tables[0].numel() if tables else 0


def far_inputs(model: HollowModel, length: int) -> dict[str, Any]:
    ids = torch.arange(TOKENS)[None] * (length - 1) // (TOKENS - 1)
    if any(hasattr(module, "mrope_section") for module in model.model.modules()):
        ids = torch.stack([ids, ids // 2, ids // 3])
    return {"position_ids": ids}


def record(whole: PreTrainedConfig, section: str | None = None) -> Record:
    with double_precision():
        model = HollowModel(*build(whole, section))
        inputs = inputs_for(model.model)
        model.run(tracer := Tracer(model), inputs)
        stacks = sort_into_stacks(model, tracer.layers)
        assert stacks, "no attention ran"
        feeder = Feeder(model, tracer)
        facts = feeder.facts
        plan: dict[str, Any] = {"tokens": [], "lengths": far_lengths(model)}
        for name, (count, stack) in stacks.items():
            facts[f"{name} layers"] = count
            if name != "cross-attention":
                plan["tokens"].append(max(layer.queries for layer in stack.values()))
            for index, layer in stack.items():
                feeder.feed(name, index, layer)
        if "input_ids" not in inputs and ("pixel_values" in inputs or "grid_thw" in inputs):
            plan["image"] = image_grid(model.model)

        for length in [0, *plan["lengths"]]:
            feeder.given = []
            model.run(feeder, inputs | far_inputs(model, length) if length else inputs)
            for name, (_, stack) in stacks.items():
                for index, layer in stack.items():
                    facts[f"{name} {index} output at {length}"] = feeder.output(layer)
                if length == 0 and name != "cross-attention":
                    facts[f"{name} embedding"] = feeder.embedding(next(iter(stack.values())))
                    if size := feeder.embedding_table(name):
                        facts[f"{name} embedding table"] = size
    return Record(plan, facts)
