"""Methods for the families whose positions, or whole attention, bypass transformers' interface.

Each takes the place of the method that `METHODS` names, and so has its signature.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import posenc
from posenc import Mask, PatchGrid, T5Direction
from posenc._encoding import NO_ENCODING, for_one_pass
from posenc.transformers._attend import Term, attend, fill_blind_rows
from posenc.transformers._masks import Visible, padding_of, refuse


def heads_of(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


def term(encoding: posenc.Encoding, **options: Any) -> Term:
    return Term(for_one_pass(encoding), options)


@functools.lru_cache(maxsize=16)
def ids_of(rows: int, columns: int) -> Any:
    return posenc.grid_ids(PatchGrid(rows, columns))


@functools.lru_cache(maxsize=16)
def alibi_of(heads: int) -> posenc.Alibi:
    return posenc.Alibi(heads)


def t5_bias(self: Any, *_: Any, **__: Any) -> Term:
    direction = T5Direction.causal if self.is_decoder else T5Direction.bidirectional
    table, reach = self.relative_attention_bias.weight, self.relative_attention_max_distance
    return term(posenc.T5Bias(table, direction, max_distance=reach))


def without_zero_bias(forward: Callable[..., Any]) -> Callable[..., Any]:
    """T5's cross-attention would make a dense bias of zeros."""

    def wrapped(self: Any, *args: Any, position_bias: Term | None = None, **kwargs: Any) -> Any:
        if position_bias is None and not self.has_relative_attention_bias:
            position_bias = Term(NO_ENCODING)
        return forward(self, *args, position_bias=position_bias, **kwargs)

    return wrapped


def swin_bias(self: Any) -> Term:
    encoding = posenc.GridBias(PatchGrid(*self.window_size), self.relative_position_bias_table)
    return term(encoding, key_positions=ids_of(*self.window_size))


def conformer_positions(module: Any, query: Tensor, key: Tensor, sinusoids: Tensor) -> Any:
    keys = module.linear_pos(sinusoids)[0]
    return query, term(posenc.TransformerXl(keys, module.pos_bias_u, module.pos_bias_v))


def shaw_positions(module: Any, query: Tensor, key: Tensor) -> Any:
    reach = module.left_max_position_embeddings, module.right_max_position_embeddings
    return query, term(posenc.Shaw(*reach, module.distance_embedding.weight))


def bloom_attention(
    self: Any,
    hidden_states: Tensor,
    residual: Tensor,
    alibi: Tensor,
    attention_mask: Visible | Tensor | None,
    layer_past: Any = None,
    output_attentions: bool = False,
    **_: Any,
) -> tuple[Tensor, None]:
    q, k, v = self._reshape(self.query_key_value(hidden_states))
    if layer_past is not None:
        k, v = layer_past.update(k, v, self.layer_idx)
    bias: Term | Tensor = torch.unflatten(alibi, 0, (-1, self.num_heads))
    if isinstance(attention_mask, Visible):
        bias = term(alibi_of(self.num_heads), key_positions=attention_mask.counted)
    rate = self.attention_dropout.p * self.training
    out = attend(
        q,
        k,
        v,
        attention_mask,
        bias,
        scale=self.inv_norm_factor,
        dropout=rate,
        is_eager=True,
        wants_weights=output_attentions,
    ).flatten(2)
    # transformers' sliced product leaves the bias out.
    is_sliced = self.pretraining_tp > 1 and self.slow_but_exact
    out = functional.linear(out, self.dense.weight) if is_sliced else self.dense(out)
    return residual + functional.dropout(out, self.hidden_dropout, self.training), None


def mpt_attention(
    self: Any,
    hidden_states: Tensor,
    position_bias: Tensor | None,
    cache: Any = None,
    attention_mask: Visible | Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if isinstance(attention_mask, Tensor):
        refuse("MPT with a 4-D attention_mask")
    cache = others.get("past_key_values", cache)
    mixed = self.Wqkv(hidden_states)
    mixed = mixed.clamp(-self.clip_qkv, self.clip_qkv) if self.clip_qkv else mixed
    q, k, v = heads_of(mixed, 3 * self.n_heads).chunk(3, 1)
    if cache is not None:
        k, v = cache.update(k, v, self.layer_idx)
    bias: Term | Tensor | None = None
    if position_bias is not None:
        is_alone = attention_mask is None  # The model always passes a mask with its own slopes.
        bias = position_bias[None, ..., -k.shape[2] :] if is_alone else term(alibi_of(self.n_heads))
    rate = self.attn_dropout_p * self.training
    out = attend(
        q, k, v, attention_mask, bias, dropout=rate, is_eager=True, scale=self.softmax_scale
    )
    return self.out_proj(out.flatten(2)), None


def mpnet_bias(self: Any, x: Tensor) -> Term:
    return term(posenc.T5Bias(self.relative_attention_bias.weight[:32], T5Direction.bidirectional))


def mpnet_attention(
    self: Any,
    hidden_states: Tensor,
    attention_mask: Visible | None = None,
    position_bias: Term | None = None,
    output_attentions: bool = False,
    **_: Any,
) -> tuple[Tensor]:
    q, k, v = (
        heads_of(f(hidden_states), self.num_attention_heads) for f in (self.q, self.k, self.v)
    )
    rate = self.dropout.p * self.training
    out = attend(
        q, k, v, attention_mask, position_bias, dropout=rate, wants_weights=output_attentions
    )
    return (self.o(out.flatten(2)),)


def deberta_mask(self: Any, attention_mask: Tensor) -> Visible:
    return Visible(Mask(), padding_of(attention_mask, attention_mask.shape[-1]))


def deberta_attention(
    self: Any,
    hidden_states: Tensor,
    attention_mask: Visible,
    output_attentions: bool = False,
    query_states: Tensor | None = None,
    relative_pos: Tensor | None = None,
    rel_embeddings: Any = None,
) -> tuple[Tensor, None]:
    if query_states is not None or getattr(self, "talking_head", False):
        refuse("DeBERTa with query_states or talking heads")
    if relative_pos is not None or not isinstance(attention_mask, Visible):
        refuse("a DeBERTa layer with relative_pos, or with a mask that its encoder did not make")
    heads, terms = self.num_attention_heads, self.pos_att_type
    if is_first_version := hasattr(self, "in_proj"):
        q, k, v = heads_of(self.in_proj(hidden_states), heads).chunk(3, -1)
        q, v = q + self.q_bias.view(heads, 1, -1), v + self.v_bias.view(heads, 1, -1)
    else:
        projections = self.query_proj, self.key_proj, self.value_proj
        q, k, v = (heads_of(project(hidden_states), heads) for project in projections)
    relative = None
    if self.relative_attention and ("c2p" in terms or "p2c" in terms):
        relative = deberta_positions(self, rel_embeddings, q.shape[2], is_first_version)
    scale = (q.shape[3] * (1 + ("c2p" in terms) + ("p2c" in terms))) ** -0.5
    rate = self.dropout.p * self.training
    out = attend(
        q,
        k,
        v,
        attention_mask,
        relative,
        dropout=rate,
        wants_weights=output_attentions,
        scale=scale,
    )
    if attention_mask.padding is not None:
        out = fill_blind_rows(out.transpose(1, 2), v, ~attention_mask.padding).transpose(1, 2)
    return out.flatten(2), None


def deberta_positions(self: Any, rows: Tensor, tokens: int, is_first_version: bool) -> Term:
    buckets, reach = getattr(self, "position_buckets", 0), self.max_relative_positions
    span = buckets if buckets > 0 else reach
    # Near distances have a row each, so a short input needs only the middle of the table.
    used = min(span, tokens) if buckets <= 0 or tokens <= span // 2 else span
    rows = self.pos_dropout(rows[span - used : span + used])
    if is_first_version:
        names = "pos_proj", "pos_q_proj"
    else:
        names = (
            ("key_proj", "query_proj") if self.share_att_key else ("pos_key_proj", "pos_query_proj")
        )
    keys, queries = (
        getattr(self, name)(rows) if kind in self.pos_att_type else None
        for name, kind in zip(names, ("c2p", "p2c"), strict=True)
    )
    is_bucketed = buckets > 0 and used == span
    return term(
        posenc.Deberta(
            self.num_attention_heads, keys, queries, max_distance=reach, bucketed=is_bucketed
        )
    )


def fitted(table: Tensor, side: int) -> Tensor:
    if len(table) == 2 * side - 1:
        return table
    return functional.interpolate(table.T[None], size=2 * side - 1, mode="linear")[0].T


def sam_attention(self: Any, hidden_states: Tensor, output_attentions: bool = False) -> Any:
    _, rows, columns, _ = hidden_states.shape
    q, k, v = heads_of(self.qkv(hidden_states).flatten(1, 2), 3 * self.num_attention_heads).chunk(
        3, 1
    )
    relative = None
    if self.use_rel_pos:
        tables = fitted(self.rel_pos_h, rows), fitted(self.rel_pos_w, columns)
        encoding = posenc.GridVectors(PatchGrid(rows, columns), *tables)
        relative = term(encoding, key_positions=ids_of(rows, columns))
    out = attend(
        q,
        k,
        v,
        None,
        relative,
        dropout=self.dropout * self.training,
        wants_weights=output_attentions,
    )
    return self.proj(out.reshape(hidden_states.shape)), None


def wavlm_attention(
    self: Any,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    position_bias: Term | None = None,
    **_: Any,
) -> tuple[Tensor, None, Term]:
    if isinstance(position_bias, Tensor):
        refuse("a WavLM layer with a dense position_bias")
    if position_bias is None:
        position_bias = term(
            posenc.GatedT5Bias(self.rel_attn_embed.weight, max_distance=self.max_distance)
        )
    sums = (
        self.gru_rel_pos_linear(heads_of(hidden_states, self.num_heads))
        .unflatten(-1, (2, 4))
        .sum(-1)
    )
    a, b = torch.sigmoid(sums).chunk(2, -1)
    gates = a * (b * self.gru_rel_pos_const - 1) + 2
    q, k, v = (
        heads_of(f(hidden_states), self.num_heads) for f in (self.q_proj, self.k_proj, self.v_proj)
    )
    visible = Visible(Mask(), padding_of(attention_mask, k.shape[2]))
    out = attend(
        q, k, v, visible, position_bias, dropout=self.dropout * self.training, query_data=gates
    )
    return self.out_proj(out.flatten(2)), None, position_bias


def deberta_distances(self: Any, hidden_states: Tensor, query_states: Any, given: Any) -> None:
    if given is not None:
        refuse("DeBERTa with relative_pos")


Methods = dict[str, Callable[..., Any]]
DEBERTA_ENCODER: Methods = {"get_attention_mask": deberta_mask, "get_rel_pos": deberta_distances}

# By the names of the classes.
METHODS: dict[str, Methods] = {
    "T5Attention": {"compute_bias": t5_bias},
    "MT5Attention": {"compute_bias": t5_bias},
    "SwinRelativePositionBias": {"forward": swin_bias},
    "BloomAttention": {"forward": bloom_attention},
    "MptAttention": {"forward": mpt_attention},
    "MPNetEncoder": {"compute_position_bias": mpnet_bias},
    "MPNetSelfAttention": {"forward": mpnet_attention},
    "DebertaEncoder": DEBERTA_ENCODER,
    "DebertaV2Encoder": DEBERTA_ENCODER,
    "DisentangledSelfAttention": {"forward": deberta_attention},
    "SamVisionAttention": {"forward": sam_attention},
    "SamVisionSdpaAttention": {"forward": sam_attention},
    "WavLMAttention": {"forward": wavlm_attention},
}
FUNCTIONS = {
    "_apply_relative_position_encoding": conformer_positions,
    "_apply_relative_key_position_encoding": shaw_positions,
}
