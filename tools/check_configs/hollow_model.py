"""A transformers model of any size without its weights, for watching what attention does.

Projections return known noise, and norms and feed-forward layers do nothing. All that concerns
positions is transformers' own code: angles, biases, masks, scales, and which layer gets which.
support/config_record.hpp makes the same noise and digests.
"""

import contextlib
import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from projections import OUTPUT, first_of, is_attention, out_features, pack, sizes
from torch import Tensor, nn
from transformers import AutoModel, DynamicCache, PreTrainedConfig
from transformers.pytorch_utils import Conv1D

QUERY_SEED, KEY_SEED, VALUE_SEED, SINK_SEED, DIGEST_SEED, FIRST_TABLE_SEED = range(1, 7)
TABLES = ("position_embeddings", "wpe", "embed_positions", "relative_attention_bias")

# For each stack, a value for each layer that has attention.
ByLayer = dict[str, dict[int, float]]


@functools.lru_cache(maxsize=16)
def noise(seed: int, *shape: int) -> Tensor:
    state = torch.arange(math.prod(shape)) + seed * 1_000_003
    for _ in range(3):
        state = (state * state + 12_345) % 2_147_483_647
    return (state * (4 / 2_147_483_647) - 2).reshape(shape)


def digest(values: Tensor) -> float:
    """Two digests differ by about the root mean square of the difference of their tensors."""
    count = values.numel()
    return round(float(values.flatten() @ noise(DIGEST_SEED, count)) / math.sqrt(count), 10)


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    """Undoes transformers' casts to narrow types, whose rounding would hide real differences."""
    torch.set_default_dtype(torch.float64)
    with (
        mock.patch.multiple(torch, float=torch.float64, float32=torch.float64),
        mock.patch.multiple(Tensor, float=Tensor.double, bfloat16=Tensor.double),
        torch.no_grad(),
    ):
        yield


class HollowModel:
    def __init__(self, config: PreTrainedConfig) -> None:
        self.config = config
        # Only eager attention has softcaps and sinks, but Falcon's adds ALiBi twice.
        kernel = "sdpa" if config.model_type == "falcon" else "eager"
        with torch.device("meta"):
            self.model = AutoModel.from_config(
                config, attn_implementation=kernel, dtype=torch.float64
            ).eval()
        self.attention: dict[str, dict[int, nn.Module]] = defaultdict(dict)
        self.tables: dict[str, list[int]] = {}
        self.layer_counts: dict[str, int] = defaultdict(int)
        self.embeddings: dict[str, float] = {}
        self.outputs: ByLayer = defaultdict(dict)
        self.projected: dict[nn.Module, Tensor] = {}
        for name, module in self.model.named_modules():
            self.hollow_out(name, module)

    def place_of(self, name: str) -> tuple[str, int]:
        number = re.search(r"\.(\d+)", name)
        stack = name.split(".")[0] if self.config.is_encoder_decoder else "model"
        if re.search("encoder_attn$|EncDecAttention", name):
            stack = "cross-attention"
        return stack, int(number[1]) if number else 0

    def hollow_out(self, name: str, module: nn.Module) -> None:
        stack, layer = self.place_of(name)
        kind, leaf = type(module).__name__, name.rpartition(".")[2]
        holds_angles = list(module.buffers(recurse=False)) and not hasattr(module, "weight")
        if holds_angles or "Sinusoidal" in kind:
            self.model._init_weights(module.to_empty(device="cpu", recurse=False))
        elif leaf in TABLES:
            self.tables[stack] = list(module.weight.shape)
            module.weight = nn.Parameter(noise(FIRST_TABLE_SEED + layer, *module.weight.shape))
        elif isinstance(module, nn.Embedding):
            module.forward = lambda ids: torch.zeros(*ids.shape, module.embedding_dim)
        elif isinstance(module, nn.Linear | Conv1D):
            module.forward = functools.partial(self.project, module)
        elif kind.endswith("Norm") or leaf in ("mlp", "ffn", "linear_attn"):
            module.forward = lambda hidden_states, *_, **__: hidden_states
            if kind == "GptOssMLP":
                module.forward = lambda hidden_states: (hidden_states, None)
        if re.fullmatch(r"\D*\.\d+", name):
            self.layer_counts[stack] += 1
            if layer == 0:
                hook = functools.partial(self.note_embedding, stack)
                module.register_forward_pre_hook(hook, with_kwargs=True)
        if is_attention(module):
            self.watch(module, stack, layer)

    def project(self, linear: nn.Module, x: Tensor) -> Tensor:
        shape = (*x.shape[:-1], out_features(linear))
        return self.projected.pop(linear, torch.zeros(shape)).reshape(shape)

    def note_embedding(self, stack: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        self.embeddings[stack] = digest(args[0] if args else kwargs["hidden_states"])

    def watch(self, attention: nn.Module, stack: str, layer: int) -> None:
        self.attention[stack][layer] = attention
        heads, kv_heads, dim, value_dim = sizes(attention)
        if hasattr(attention, "sinks"):
            attention.sinks = nn.Parameter(noise(SINK_SEED, heads))

        def feed(_: nn.Module, args: Any, kwargs: Any) -> None:
            tokens = (args[0] if args else kwargs["hidden_states"]).shape[1]
            q = noise(QUERY_SEED, tokens, heads, dim)
            # One key for all heads, as DeepSeek's rotary part must be. The values tell heads apart.
            k = noise(KEY_SEED, tokens, 1, dim).expand(-1, kv_heads, -1)
            v = noise(VALUE_SEED, tokens, kv_heads, value_dim)
            for name, packed in pack(attention, q, k, v).items():
                self.projected[getattr(attention, name)] = packed.clone()

        def note(output: Tensor) -> None:
            self.outputs[stack][layer] = digest(output)

        attention.register_forward_pre_hook(feed, with_kwargs=True)
        if name := first_of(attention, OUTPUT):
            getattr(attention, name).register_forward_pre_hook(lambda _, args: note(args[0]))
        else:
            attention.register_forward_hook(lambda _, __, result: note(result[0]))

    def run(self, tokens: int, positions: list[list[int]] | None = None, **inputs: Any) -> None:
        """Fills `embeddings` and `outputs`. The positions are [axis][token]."""
        width = getattr(self.config, "word_embed_proj_dim", self.config.hidden_size)
        inputs["inputs_embeds"] = torch.zeros(1, tokens, width)
        if self.config.is_encoder_decoder:
            inputs["decoder_inputs_embeds"] = inputs["inputs_embeds"]
        if positions:
            ids = torch.tensor(positions)
            inputs["position_ids"] = ids if len(ids) == 1 else ids[:, None]
            # Without a mask, gaps in the positions would be read as packed sequences.
            inputs["attention_mask"] = torch.ones(1, tokens, dtype=torch.long)
        self.model(**inputs, use_cache=False)

    def mean_visible_keys(self, keys: int) -> dict[int, float]:
        """For each layer of a decoder, the mean index of the keys that the last token sees."""
        means: dict[int, float] = {}

        def read_mask(layer: int) -> Callable[..., tuple[Tensor, None]]:
            def forward(hidden_states: Tensor, *, attention_mask: Any, **_: Any) -> Any:
                row = torch.zeros(keys) if attention_mask is None else attention_mask[0, 0, -1]
                means[layer] = float((row == 0).nonzero().double().mean())
                return hidden_states, None

            return forward

        cache, past = DynamicCache(), torch.zeros(1, 1, keys - 2, 1)
        with contextlib.ExitStack() as patches:
            for layer, attention in self.attention["model"].items():
                cache.update(past, past, layer)
                patches.enter_context(mock.patch.object(attention, "forward", read_mask(layer)))
            self.run(2, past_key_values=cache)
        return means
