"""Where each family's attention module keeps its queries, keys and values."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

SEPARATE = [("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("q", "k", "v")]
FUSED = ["qkv_proj", "Wqkv", "c_attn", "query_key_value"]
OUTPUT = ["o_proj", "out_proj", "dense", "c_proj", "Wo", "o"]
HEAD_DIM = ["qk_head_dim", "head_dim", "head_size", "attention_head_size", "key_value_proj_dim"]


class Sizes(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int


def first_of(module: nn.Module, names: list[str]) -> str | None:
    return next((name for name in names if hasattr(module, name)), None)


def is_attention(module: nn.Module) -> bool:
    return first_of(module, [names[0] for names in SEPARATE] + FUSED) is not None


def out_features(linear: nn.Module) -> int:
    return linear.out_features if isinstance(linear, nn.Linear) else linear.nf


def sizes(attention: nn.Module) -> Sizes:
    """Read off the shapes of the weights, so that no config key is interpreted here."""
    dim = getattr(attention, str(first_of(attention, HEAD_DIM)))
    if hasattr(attention, "kv_b_proj"):
        heads = attention.o_proj.in_features // attention.v_head_dim
        return Sizes(heads, heads, dim, attention.v_head_dim)
    output = getattr(attention, first_of(attention, OUTPUT) or "query")
    heads = getattr(output, "in_features", out_features(output)) // dim
    if fused := first_of(attention, FUSED):
        return Sizes(heads, (out_features(getattr(attention, fused)) // dim - heads) // 2, dim, dim)
    keys = getattr(attention, str(first_of(attention, [names[1] for names in SEPARATE])))
    return Sizes(heads, out_features(keys) // dim, dim, dim)


def pack(attention: nn.Module, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Tensor]:
    """What each projection must return for the module to see these [token, head, dim] tensors."""
    if hasattr(attention, "kv_b_proj"):  # DeepSeek: all heads share the rotary part of the key.
        plain = attention.qk_nope_head_dim
        latent = torch.zeros(len(k), attention.kv_lora_rank)
        return {
            "q_proj": q,
            "q_b_proj": q,
            "kv_a_proj_with_mqa": torch.cat([latent, k[:, 0, plain:]], -1),
            "kv_b_proj": torch.cat([k[..., :plain], v], -1),
        }
    if hasattr(attention, "query_key_value"):  # Each KV head follows the query heads it serves.
        groups = [x.unflatten(1, (k.shape[1], -1)) for x in (q, k, v)]
        return {"query_key_value": torch.cat(groups, 2)}
    if fused := first_of(attention, FUSED):
        return {fused: torch.cat([q, k, v], 1)}
    names = next(names for names in SEPARATE if hasattr(attention, names[0]))
    if out_features(getattr(attention, names[0])) == 2 * q[0].numel():  # Qwen3.5's gate, held open.
        q = torch.cat([q, torch.full_like(q, 100)], -1)
    return dict(zip(names, (q, k, v), strict=True))
