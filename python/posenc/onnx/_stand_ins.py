"""Modules that give the same results as transformers' own, in a form that suits a graph."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from posenc.transformers._modules import own_name

# The ends of the names of Transformer-XL's modules.
SINUSOIDS = "embed_positions", "encode_positions"
PROJECTIONS = "linear_pos", "relative_k_proj"
STORED_TOKENS = 128  # On longer inputs, fused attention saves more than the projection costs.


class Sinusoids(nn.Module):
    """Replaces the Conformers' table, which Python regrows for a long input as no graph could."""

    def __init__(self, own: Any) -> None:
        super().__init__()
        exponents = torch.arange(0, own.d_model, 2).float() * -(math.log(10000) / own.d_model)
        self.frequencies = nn.Buffer(exponents.exp())

    def forward(self, hidden_states: Tensor) -> Tensor:
        tokens = hidden_states.shape[1]
        angles = torch.arange(tokens - 1, -tokens, -1)[:, None].float() * self.frequencies
        return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[None]


class PositionKeys(nn.Module):
    """Transformer-XL's projection of the sinusoids, whose result is stored for short inputs."""

    def __init__(self, projection: nn.Module, sinusoids: Tensor) -> None:
        super().__init__()
        self.projection, self.stored = projection, nn.Buffer(projection(sinusoids).detach())

    def looked_up(self, sinusoids: Tensor) -> Tensor:
        rows = sinusoids.shape[0]
        return self.stored.index_select(0, torch.arange(rows) + (len(self.stored) - rows) // 2)

    def forward(self, sinusoids: Tensor) -> Tensor:
        is_short = sinusoids.shape[0] <= len(self.stored)
        return torch.cond(is_short, self.looked_up, lambda x: self.projection(x), (sinusoids,))


class RmsNorm(nn.Module):
    """T5's multiplies by a reciprocal, but ONNX Runtime fuses only the form that divides."""

    def __init__(self, own: Any) -> None:
        super().__init__()
        self.weight, self.epsilon = own.weight, own.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.pow(2).mean(-1, keepdim=True) + self.epsilon).sqrt() * self.weight


# By the names of transformers' classes.
STAND_INS = {
    "Wav2Vec2ConformerRelPositionalEmbedding": Sinusoids,
    "Wav2Vec2BertRelPositionalEmbedding": Sinusoids,
    "T5LayerNorm": RmsNorm,
    "MT5LayerNorm": RmsNorm,
    "UMT5LayerNorm": RmsNorm,
}


def put_in_stand_ins(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if stand_in := STAND_INS.get(own_name(module)):
            model.set_submodule(name, stand_in(module))
    sources = [module for name, module in model.named_modules() if name.endswith(SINUSOIDS)]
    for name, module in list(model.named_modules()):
        if name.endswith(PROJECTIONS):
            sinusoids = sources[0](torch.zeros(1, STORED_TOKENS, 1))[0]
            model.set_submodule(name, PositionKeys(module, sinusoids))
