"""transformers' own attention classes, with ready results in place of their projections."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers as hf
from problem import Contender, Problem
from torch import Tensor, nn
from transformers.models.deberta_v2 import modeling_deberta_v2 as deberta_code
from transformers.models.parakeet.modeling_parakeet import ParakeetEncoderAttention
from transformers.models.sam.modeling_sam import SamVisionAttention, SamVisionSdpaAttention
from transformers.models.swin.modeling_swin import SwinAttention

LIBRARY = "transformers"

Forward = Callable[[], Any]


def sizes(p: Problem, method: str) -> dict[str, Any]:
    return {
        "hidden_size": p.heads * p.dim,
        "num_attention_heads": p.heads,
        "attn_implementation": method,
    }


def inputs(p: Problem) -> list[Tensor]:
    return [x.view(p.batch, p.tokens, -1) for x in (p.q, p.k, p.v)]


def replace(layer: Any, names: str, results: list[Tensor], output: str = "") -> None:
    for name, result in zip(names.split(), results, strict=True):
        delattr(layer, name)
        setattr(layer, name, lambda _, result=result: result)
    if output:
        setattr(layer, output, nn.Identity())
    layer.eval()


def deberta(p: Problem, method: str) -> Forward:
    terms = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 256}
    layer = deberta_code.DisentangledSelfAttention(hf.DebertaV2Config(**terms, **sizes(p, method)))
    tables = [table[None] for table in p.tables]
    replace(layer, "query_proj key_proj value_proj pos_key_proj pos_query_proj", inputs(p) + tables)
    # The encoder builds these once for all its layers.
    buckets = deberta_code.build_relative_position(p.q, p.k, 256, 512)
    visible = torch.ones(1, 1, p.tokens, p.tokens, dtype=torch.bool)
    return lambda: layer(inputs(p)[0], visible, relative_pos=buckets, rel_embeddings=p.tables[0])


def conformer(p: Problem, method: str) -> Forward:
    layer = ParakeetEncoderAttention(hf.ParakeetEncoderConfig(**sizes(p, method)), 0)
    replace(layer, "q_proj k_proj v_proj relative_k_proj", [*inputs(p), p.tables[0]], "o_proj")
    layer.bias_u.data, layer.bias_v.data = p.tables[1:]
    return lambda: layer(inputs(p)[0], None)


def sam(p: Problem, method: str) -> Forward:
    side = math.isqrt(p.tokens)
    kind = SamVisionSdpaAttention if method == "sdpa" else SamVisionAttention
    layer = kind(hf.SamVisionConfig(**sizes(p, method)), side)
    replace(layer, "qkv", [torch.cat(inputs(p), -1)], "proj")
    layer.rel_pos_h.data, layer.rel_pos_w.data = p.tables
    return lambda: layer(p.q.view(p.batch, side, side, -1))


def swin(p: Problem, method: str) -> Forward:
    config = hf.SwinConfig(attn_implementation=method)
    layer = SwinAttention(config, p.heads * p.dim, p.heads, math.isqrt(p.tokens))
    replace(layer, "q_proj k_proj v_proj", inputs(p), "o_proj")
    layer.relative_position_bias.relative_position_bias_table.data = p.tables[0]
    return lambda: layer(inputs(p)[0])


def contender(method: str, forward: Forward) -> Contender:
    results: list[Tensor] = []

    def run() -> None:
        with torch.inference_mode():
            results[:] = forward()[:1]

    return Contender(LIBRARY, method, run, lambda: results)


def contenders(p: Problem) -> Iterator[Contender]:
    make = {"deberta": deberta, "conformer": conformer, "sam": sam, "swin": swin}[p.encoding]
    for method in ["eager"] if p.encoding == "deberta" else ["eager", "sdpa"]:
        yield contender(method, make(p, method))
