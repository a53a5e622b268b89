"""Finds where each attention layer gets its queries, keys, values and tables, by gradients.

No family's names or packing are known here. An element of a source is part of query 2 if the scores
(2, 1) and (2, 0) depend on it, but (1, 0) does not; keys and tables follow in the same way.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from hollow_model import HollowModel
from torch import Tensor

# What sources return: zero in effect, but a product of two still has a gradient.
TINY = 1e-30
VISIBLE = 1e-12


@dataclass
class Place:
    """Elements of a source's flattened output."""

    source: int
    first_token: Tensor  # [head, channel]
    stride: int

    def indices(self, tokens: int) -> Tensor:
        return self.first_token + self.stride * torch.arange(tokens)[:, None, None]


@dataclass
class Attention:
    module: str
    heads: int
    queries: int
    keys: int
    query_places: list[Place] = field(default_factory=list)  # The queries, and any data for them.
    key_places: list[Place] = field(default_factory=list)
    value_place: Place | None = None
    tables: list[int | str] = field(default_factory=list)  # Sources and parameters.
    output: int = -1  # The source that is given the result.
    gate: float = 1  # What the model multiplies the result by on its way there.


def leaves_of(result: Tensor) -> list[Tensor]:
    nodes, seen, leaves = [result.grad_fn], set(), []
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            leaves += [node.variable] if hasattr(node, "variable") else []
            nodes += [earlier for earlier, _ in node.next_functions]
    return leaves


def gradients(result: Tensor, leaves: list[Tensor]) -> list[Tensor]:
    return [g.flatten() for g in torch.autograd.grad(result.sum(), leaves, retain_graph=True)]


def by_head(chosen: Tensor, owner: Tensor) -> Tensor:
    indices = chosen.nonzero()[:, 0]
    owners = owner[indices].round(decimals=5)
    return indices[owners.argsort(stable=True)].reshape(len(owners.unique()), -1)


def first_of(chosen: Tensor) -> int:
    return int(chosen.nonzero()[0])


class Tracer:
    def __init__(self, model: HollowModel) -> None:
        self.model = model
        self.names: dict[Tensor, int | str] = {p: name for name, p in model.parameters.items()}
        self.shapes: list[Sequence[int]] = []
        self.position_queries: set[int | str] = set()
        self.layers: list[Attention] = []
        self.weights: Tensor | None = None

    def source(self, given: Tensor, shape: Sequence[int], weight: Tensor | None = None) -> Tensor:
        if self.weights is not None and any(leaf is self.weights for leaf in leaves_of(given)):
            self.find_values(self.layers[-1], given)
            self.weights = None
        leaf = torch.full(tuple(shape), TINY, requires_grad=True)
        self.names[leaf] = len(self.shapes)
        self.shapes.append(shape)
        if weight is not None and re.search(r"(q|query)_proj", str(self.names.get(weight))):
            self.position_queries.add(len(self.shapes) - 1)
        return leaf.clone()

    def softmax(self, module: str, scores: Tensor) -> Tensor:
        heads, queries, keys = scores.shape[-3:]
        attention = self.model.model.get_submodule(module)
        if scores.dim() == 3:  # The windows of an image may share the heads' axis.
            heads = getattr(
                attention, "num_attention_heads", getattr(attention, "num_heads", heads)
            )
        if min(queries, keys) < 3:  # It pools.
            return torch.zeros_like(scores)
        self.layers.append(layer := Attention(module, heads, queries, keys))
        self.find_inputs(layer, scores.reshape(-1, heads, queries, keys)[0])
        weights = torch.zeros(scores.shape)
        weights.view(-1, heads, queries, keys)[0, :, :, :2] = torch.tensor([1.0, 2.0])
        self.weights = weights.requires_grad_()
        return weights.clone()

    def find_inputs(self, layer: Attention, scores: Tensor) -> None:
        order = {leaf: number for number, leaf in enumerate(self.names)}
        leaves = sorted(leaves_of(scores), key=lambda x: (type(self.names[x]) is str, order[x]))
        weighted = scores[:, 2, 0] * torch.arange(1, layer.heads + 1)
        probes = (scores[:, 2, 1], scores[:, 2, 0], scores[:, 1, 0], weighted)
        for leaf, *found in zip(leaves, *(gradients(p, leaves) for p in probes), strict=True):
            name, owner = self.names[leaf], found[3] / found[1]
            a, b, c = (gradient != 0 for gradient in found[:3])
            if isinstance(name, str) or (a & c & ~b).any():
                layer.tables += [] if re.search("sink|[qk]_bias", str(name)) else [name]
                continue
            if (query_2 := a & b & ~c).any():
                stride = first_of(query_2) - first_of(c & ~a & ~b)
                layer.query_places.append(Place(name, by_head(query_2, owner) - 2 * stride, stride))
            if (key_0 := b & c & ~a).any():
                stride = first_of(a & ~b & ~c) - first_of(key_0)
                layer.key_places.append(Place(name, by_head(key_0, owner), stride))
        layer.tables.sort(key=lambda table: table in self.position_queries)  # DeBERTa's keys first.
        # Latent attention's rotated part, which all heads share, ends the key.
        layer.key_places.sort(key=lambda place: -len(place.first_token))

    def find_values(self, layer: Attention, result: Tensor) -> None:
        leaves = [leaf for leaf in leaves_of(result) if type(self.names.get(leaf)) is int]
        found = zip(leaves, gradients(result, leaves), strict=True)
        [(leaf, gradient)] = [pair for pair in found if pair[1].abs().max() > VISIBLE]
        most = float(gradient.max())
        value_0, value_1 = (gradient - most / 2).abs() < 1e-9, (gradient - most).abs() < 1e-9
        kv_heads = len(layer.key_places[0].first_token)
        indices = value_0.nonzero().reshape(kv_heads, -1)
        stride = first_of(value_1) - first_of(value_0)
        layer.value_place = Place(int(self.names[leaf]), indices, stride)
        layer.output = len(self.shapes)
        layer.gate = most / 2 / layer.queries / (layer.heads // kv_heads)
        # A sink may have taken a column of the scores.
        layer.keys = min(layer.keys, (leaf.numel() - 1 - int(indices.max())) // stride + 1)
