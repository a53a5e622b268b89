"""Mixins for the families whose positions, or whole attention, bypass transformers' registry.

Each method takes the place of transformers' own, and so has its signature.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import posenc
from posenc import PatchGrid, T5Direction
from posenc.transformers._attend import Result, SkippingPadding, Term, attend
from posenc.transformers._masks import Visible, real_tokens, refuse


def heads_of(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


def table_of(embedding: Any) -> Tensor:
    """An adapter or a hook may have changed what a lookup gives since the patch."""
    if type(embedding) is nn.Embedding and not embedding._forward_hooks:
        return embedding.weight
    # Reentrant checkpointing runs the first layer without gradients, but later layers need them.
    with torch.set_grad_enabled(torch.is_grad_enabled() or embedding.training):
        rows = getattr(embedding, "num_embeddings", None) or embedding.weight.shape[0]
        return embedding(torch.arange(rows))


def for_one_pass(encoding: posenc.Encoding) -> posenc.Encoding:
    """Its table cannot change while it lives, so the layers share one C++ object."""
    encoding._copies_once = True
    return encoding


def on_grid(encoding: posenc.Encoding, grid: PatchGrid) -> Term:
    return Term(encoding, {"key_positions": posenc.grid_ids(grid)})


def without_positions(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor, Term]:
    return query, key, Term()


class T5Buckets:
    def compute_bias(self: Any, *_: Any, past_seen_tokens: Any = 0, **__: Any) -> Term:
        direction = T5Direction.causal if self.is_decoder else T5Direction.bidirectional
        table, reach = table_of(self.relative_attention_bias), self.relative_attention_max_distance
        encoding = posenc.T5Bias(table, direction, max_distance=reach)
        return Term(for_one_pass(encoding), {"query_positions": past_seen_tokens})


class T5(T5Buckets):
    def forward(self: Any, *args: Any, position_bias: Term | None = None, **kwargs: Any) -> Any:
        """Cross-attention would make a dense bias of zeros."""
        if position_bias is None and not self.has_relative_attention_bias:
            position_bias = Term()
        return self._own.forward(self, *args, position_bias=position_bias, **kwargs)


class Umt5(T5Buckets):
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Cross-attention makes a dense bias of zeros, which need not be read."""
        if not self.has_relative_attention_bias:
            kwargs["posenc_prepare"] = without_positions
        return self._own.forward(self, *args, **kwargs)


class Swin:
    def forward(
        self: Any, hidden_states: Tensor, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> Result:
        projections, heads = (self.q_proj, self.k_proj, self.v_proj), self.num_attention_heads
        q, k, v = (heads_of(project(hidden_states), heads) for project in projections)
        grid = PatchGrid(*self.relative_position_bias.window_size)
        table = self.relative_position_bias.relative_position_bias_table
        if attention_mask is not None:  # It has one for each of an image's shifted windows.
            attention_mask = attention_mask[:, None].repeat(
                q.shape[0] // attention_mask.shape[0], 1, 1, 1
            )
        out, weights = attend(
            self,
            q,
            k,
            v,
            attention_mask,
            on_grid(posenc.GridBias(grid, table), grid),
            scale=self.scaling,
            dropout=self.attention_dropout * self.training,
            wants_weights=kwargs.get("output_attentions"),
        )
        return self.o_proj(out.flatten(2)), weights


class Conformer:
    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Visible | Tensor | None = None,
        relative_position_embeddings: Tensor | None = None,
        **kwargs: Any,
    ) -> Result:
        encoding: posenc.Encoding
        sinusoids = relative_position_embeddings
        if self.position_embeddings_type == "relative_key":
            reach = self.left_max_position_embeddings, self.right_max_position_embeddings
            encoding = posenc.Shaw(*reach, table_of(self.distance_embedding))
        elif self.position_embeddings_type == "relative" and sinusoids is not None:
            keys = self.linear_pos(sinusoids[0])
            encoding = posenc.TransformerXl(keys, self.pos_bias_u, self.pos_bias_v)
        else:
            return self._own.forward(self, hidden_states, attention_mask, sinusoids, **kwargs)
        projections = self.linear_q, self.linear_k, self.linear_v
        q, k, v = (heads_of(project(hidden_states), self.num_heads) for project in projections)
        out, weights = attend(
            self,
            q,
            k,
            v,
            attention_mask,
            Term(encoding),
            scale=self.scaling,
            dropout=self.dropout.p * self.training,
            wants_weights=kwargs.get("output_attentions"),
        )
        return self.linear_out(out.flatten(2)), weights


class Parakeet:
    def forward(
        self: Any,
        hidden_states: Tensor,
        position_embeddings: Tensor,
        attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Result:
        if self.training and self.config.dropout_positions:  # Each row has its own positions.
            return self._own.forward(
                self, hidden_states, position_embeddings, attention_mask, **kwargs
            )
        keys = self.relative_k_proj(position_embeddings[0])
        projections, heads = (self.q_proj, self.k_proj, self.v_proj), self.bias_u.shape[0]
        q, k, v = (heads_of(project(hidden_states), heads) for project in projections)
        out, weights = attend(
            self,
            q,
            k,
            v,
            attention_mask,
            Term(posenc.TransformerXl(keys, self.bias_u, self.bias_v)),
            scale=self.scaling,
            dropout=self.attention_dropout * self.training,
            wants_weights=kwargs.get("output_attentions"),
            blind=None if attention_mask is None else ~attention_mask[:, 0].any(2),
        )
        return self.o_proj(out.flatten(2)), weights


class Bloom:
    def forward(
        self: Any,
        hidden_states: Tensor,
        residual: Tensor,
        alibi: Tensor,
        attention_mask: Visible | Tensor | None,
        layer_past: Any = None,
        output_attentions: bool = False,
        **kwargs: Any,
    ) -> Result:
        q, k, v = self._reshape(self.query_key_value(hidden_states))
        if layer_past is not None:
            k, v = layer_past.update(k, v, self.layer_idx)
        bias: Term | Tensor = torch.unflatten(alibi, 0, (-1, self.num_heads))
        if isinstance(attention_mask, Visible):
            bias = Term(posenc.Alibi(self.num_heads), {"key_positions": attention_mask.counted()})
        out, weights = attend(
            self,
            q,
            k,
            v,
            attention_mask,
            bias,
            scale=self.inv_norm_factor,
            dropout=self.attention_dropout.p * self.training,
            is_eager=True,
            wants_weights=output_attentions,
        )
        # transformers' sliced product leaves the bias out.
        is_sliced, out = self.pretraining_tp > 1 and self.slow_but_exact, out.flatten(2)
        out = functional.linear(out, self.dense.weight) if is_sliced else self.dense(out)
        return residual + functional.dropout(out, self.hidden_dropout, self.training), weights


class Mpt:
    def forward(
        self: Any,
        hidden_states: Tensor,
        position_bias: Tensor | None,
        cache: Any = None,
        attention_mask: Visible | Tensor | None = None,
        **others: Any,
    ) -> Result:
        cache = others.get("past_key_values", cache)
        mixed = self.Wqkv(hidden_states)
        mixed = mixed.clamp(-self.clip_qkv, self.clip_qkv) if self.clip_qkv else mixed
        q, k, v = heads_of(mixed, 3 * self.n_heads).chunk(3, 1)
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx)
        bias: Term | Tensor | None = None
        if position_bias is not None:
            is_own = isinstance(attention_mask, Visible)  # Only the model itself passes one.
            bias = (
                Term(posenc.Alibi(self.n_heads))
                if is_own
                else position_bias[None, ..., -k.shape[2] :]
            )
        blind = None
        if isinstance(attention_mask, Tensor):  # MPT's own marks the hidden pairs.
            blind, attention_mask = attention_mask[:, 0].all(2), ~attention_mask
        out, weights = attend(
            self,
            q,
            k,
            v,
            attention_mask,
            bias,
            scale=self.softmax_scale,
            dropout=self.attn_dropout_p * self.training,
            is_eager=True,
            wants_weights=not isinstance(attention_mask, Visible),
            blind=blind,
        )
        return self.out_proj(out.flatten(2)), weights


class MpnetEncoder:
    def compute_position_bias(self: Any, x: Tensor) -> Term:
        table = table_of(self.relative_attention_bias)[:32]
        return Term(for_one_pass(posenc.T5Bias(table, T5Direction.bidirectional)))


class Mpnet:
    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Visible | Tensor | None = None,
        position_bias: Term | None = None,
        output_attentions: bool = False,
        **_: Any,
    ) -> tuple[Any, ...]:
        heads = self.num_attention_heads
        q, k, v = (heads_of(project(hidden_states), heads) for project in (self.q, self.k, self.v))
        how = {"dropout": self.dropout.p * self.training, "wants_weights": output_attentions}
        out, weights = attend(self, q, k, v, attention_mask, position_bias, is_eager=True, **how)
        out = self.o(out.flatten(2))
        return (out, weights) if output_attentions else (out,)


class DebertaEncoder:
    def get_attention_mask(self, attention_mask: Tensor) -> Visible:
        return Visible(history=real_tokens(attention_mask))

    def get_rel_pos(self, hidden_states: Tensor, query_states: Any, given: Any) -> None:
        if given is not None:
            refuse("DeBERTa with relative_pos")


class Deberta(SkippingPadding):
    """Its padded queries see no key, so they need no attention."""

    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Visible,
        output_attentions: bool = False,
        query_states: Tensor | None = None,
        relative_pos: Tensor | None = None,
        rel_embeddings: Any = None,
    ) -> Result:
        if query_states is not None or getattr(self, "talking_head", False):
            refuse("DeBERTa with query_states or talking heads")
        if relative_pos is not None or not isinstance(attention_mask, Visible):
            refuse(
                "a DeBERTa layer with relative_pos, or with a mask that its encoder did not make"
            )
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
        out, weights = attend(
            self,
            q,
            k,
            v,
            attention_mask,
            relative,
            scale=(q.shape[3] * (1 + ("c2p" in terms) + ("p2c" in terms))) ** -0.5,
            dropout=self.dropout.p * self.training,
            wants_weights=output_attentions,
            blind=None if attention_mask.history is None else ~attention_mask.history,
        )
        return out.flatten(2), weights


def deberta_positions(self: Any, rows: Tensor, tokens: int, is_first_version: bool) -> Term:
    buckets, reach = getattr(self, "position_buckets", 0), self.max_relative_positions
    used = span = buckets if buckets > 0 else reach
    # Near distances have a row each, so a short input needs only the middle of the table. A graph
    # that serves every length cannot know that.
    if isinstance(tokens, int) and not torch.compiler.is_compiling():
        used = min(span, tokens) if buckets <= 0 or tokens <= span // 2 else span
    rows = self.pos_dropout(rows[span - used : span + used])
    if is_first_version:
        names = "pos_proj", "pos_q_proj"
    elif self.share_att_key:
        names = "key_proj", "query_proj"
    else:
        names = "pos_key_proj", "pos_query_proj"
    keys, queries = (
        getattr(self, name)(rows) if kind in self.pos_att_type else None
        for name, kind in zip(names, ("c2p", "p2c"), strict=True)
    )
    heads, is_bucketed = self.num_attention_heads, buckets > 0 and used == span
    return Term(posenc.Deberta(heads, keys, queries, max_distance=reach, bucketed=is_bucketed))


def fitted(table: Tensor, side: int) -> Tensor:
    if len(table) == 2 * side - 1:
        return table
    return functional.interpolate(table.T[None], size=2 * side - 1, mode="linear")[0].T


class Sam:
    def forward(
        self: Any, hidden_states: Tensor, output_attentions: Any = None, **_: Any
    ) -> Result:
        _, rows, columns, _width = hidden_states.shape
        mixed = self.qkv(hidden_states).flatten(1, 2)
        q, k, v = heads_of(mixed, 3 * self.num_attention_heads).chunk(3, 1)
        relative = None
        if self.use_rel_pos:
            grid = PatchGrid(rows, columns)
            tables = fitted(self.rel_pos_h, rows), fitted(self.rel_pos_w, columns)
            relative = on_grid(posenc.GridVectors(grid, *tables), grid)
        how = {"dropout": self.dropout * self.training, "wants_weights": output_attentions}
        out, weights = attend(self, q, k, v, None, relative, **how)
        out = self.proj(out.reshape(hidden_states.shape))
        return out, None if weights is None else weights.flatten(0, 1)


class Wavlm:
    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        position_bias: Term | None = None,
        output_attentions: bool | None = None,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None, Term]:
        if isinstance(position_bias, Tensor):
            refuse("a WavLM layer with a dense position_bias")
        if position_bias is None:
            table, reach = table_of(self.rel_attn_embed), self.max_distance
            position_bias = Term(for_one_pass(posenc.GatedT5Bias(table, max_distance=reach)))
        sums = self.gru_rel_pos_linear(heads_of(hidden_states, self.num_heads))
        a, b = torch.sigmoid(sums.unflatten(-1, (2, 4)).sum(-1)).chunk(2, -1)
        projections = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (heads_of(project(hidden_states), self.num_heads) for project in projections)
        out, weights = attend(
            self,
            q,
            k,
            v,
            Visible(history=real_tokens(attention_mask)),
            position_bias,
            dropout=self.dropout * self.training,
            wants_weights=output_attentions,
            query_data=a * (b * self.gru_rel_pos_const - 1) + 2,
        )
        if weights is not None:  # transformers gives each head the mean of all.
            weights = weights.mean(1, keepdim=True).expand_as(weights)
        return self.out_proj(out.flatten(2)), weights, position_bias


# By the names of transformers' classes.
MIXINS: dict[str, type] = {
    "T5Attention": T5,
    "MT5Attention": T5,
    "UMT5Attention": Umt5,
    "SwinAttention": Swin,
    "Wav2Vec2ConformerSelfAttention": Conformer,
    "Wav2Vec2BertSelfAttention": Conformer,
    "ParakeetEncoderAttention": Parakeet,
    "BloomAttention": Bloom,
    "MptAttention": Mpt,
    "MPNetEncoder": MpnetEncoder,
    "MPNetSelfAttention": Mpnet,
    "DebertaEncoder": DebertaEncoder,
    "DebertaV2Encoder": DebertaEncoder,
    "DisentangledSelfAttention": Deberta,
    "SamVisionAttention": Sam,
    "SamVisionSdpaAttention": Sam,
    "WavLMAttention": Wavlm,
}
