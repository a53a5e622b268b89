"""A transformers model of any size without its weights, for watching what attention does.

Every projection, convolution and weighted norm is a *source*: it ignores its input, and returns
what the watcher says. All that concerns positions is transformers' own code: angles, biases, masks,
scales, and which layer gets which.
"""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol
from unittest import mock

import torch
from corrections import correct
from noise import EMBEDDING, noise
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

# Parameters, by their names.
POSITIONS = re.compile(
    r"(?<!rel_)pos(ition)?(s|al)?_?(embed|encod)|wpe|embed_positions|tile_embed|temporal_embed"
)
CONTENT = re.compile(r"token|cls|class|embed|wte|shared|bias$")
# Modules that mix tokens without a softmax, or route them, by their classes.
BYPASSED = re.compile(
    r"Experts$|ExpertGLU|Mixer$|MambaLayer$|DeltaNet|ShortConv|(?<!Kimi)LinearAttention|DeltaAttention"
    r"|RecurrentBlock|LightningAttention|PoolingHead"
)
NORM_AFTER_ROPE = re.compile(r"^(HunYuan|NanoChat).*\.(q|k|query|key)_(layer)?norm$")


class Watcher(Protocol):
    def source(
        self, given: Tensor, shape: Sequence[int], weight: Tensor | None = None
    ) -> Tensor: ...

    def softmax(self, module: str, scores: Tensor) -> Tensor:
        """The weights of the attention module of this name."""


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    """Undoes transformers' casts to narrow types, whose rounding would hide real differences."""
    torch.set_default_dtype(torch.float64)
    with (
        mock.patch.multiple(torch, float=torch.float64, float32=torch.float64),
        mock.patch.multiple(Tensor, float=Tensor.double, bfloat16=Tensor.double),
    ):
        yield


def plain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch's fused attention, with a softmax that can be watched."""
    group = query.shape[-3] // key.shape[-3]
    key, value = key.repeat_interleave(group, -3), value.repeat_interleave(group, -3)
    scores = query @ key.mT * (scale or 1 / math.sqrt(query.shape[-1]))
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        hides = attn_mask.dtype == torch.bool
        scores = scores + (torch.where(attn_mask, 0, -math.inf) if hides else attn_mask)
    return scores.softmax(-1) @ value


def first_tensor(*args: Any, **kwargs: Any) -> Tensor:
    return next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))


class HollowModel:
    watcher: Watcher

    def __init__(self, model: nn.Module, owner: PreTrainedModel) -> None:
        """Takes a model on the meta device. `owner` is the model itself, or one around it."""
        self.model = model.eval()
        self.parameters: dict[str, Tensor] = {}
        self.inside: list[str | None] = []
        self.make_buffers(model, owner)
        for name, module in model.named_modules():
            if "Sinusoid" not in type(module).__name__:
                self.make_parameters(name, module)
            self.hollow_out(name, module)
            correct(module)

    def make_buffers(self, module: nn.Module, owner: PreTrainedModel) -> None:
        owner = module if isinstance(module, PreTrainedModel) else owner
        buffers = dict(module.named_buffers(recurse=False))
        for name, buffer in buffers.items():
            module._buffers[name] = torch.zeros_like(buffer, device="cpu")
        if "Sinusoid" in type(module).__name__:
            owner._init_weights(module.to_empty(device="cpu", recurse=False))
        elif buffers:
            owner._init_weights(module)
        for child in module.children():
            self.make_buffers(child, owner)

    def make_parameters(self, prefix: str, module: nn.Module) -> None:
        """One that nothing explains is not neutral, so that it shows if attention uses it."""
        for leaf, parameter in list(module.named_parameters(recurse=False)):
            name = f"{prefix}.{leaf}"
            own_name = name.removesuffix(".weight").rpartition(".")[2]
            value = (
                0.0
                if "Embedding" in type(module).__name__
                and leaf == "weight"
                or CONTENT.search(own_name)
                else 0.5
            )
            values = torch.tensor(-1e4 if "sink" in leaf else value).expand(parameter.shape)
            module._parameters[leaf] = self.parameters[name] = nn.Parameter(values)

    def hollow_out(self, name: str, module: nn.Module) -> None:
        kind = type(module).__name__
        if BYPASSED.search(kind):
            paired = "Lightning" in kind
            module.forward = lambda *args, **kwargs: (
                (first_tensor(*args, **kwargs), None) if paired else first_tensor(*args, **kwargs)
            )
        elif "PositionalConv" in kind:
            module.forward = lambda x, *_, **__: noise(EMBEDDING, *x.shape)
        elif name.endswith("gru_rel_pos_linear"):  # Holds WavLM's gate at 1.
            module.forward = lambda x: torch.tensor([9.0] * 4 + [-9.0] * 4).expand(*x.shape[:-1], 8)
            self.parameters[name.replace("linear", "const")].requires_grad_(False)
        elif kind in ("Conv1D", "FalconLinear"):
            width = module.weight.shape[kind == "Conv1D"]
            module.forward = lambda x: self.watcher.source(x, (*x.shape[:-1], width))
        elif NORM_AFTER_ROPE.search(f"{kind} {name}"):
            pass  # It is part of the encoding, and its gain is a table.
        elif "NormPerHead" in kind or ("Norm" in kind and not list(module.children())):
            weighted = bool(list(module.parameters()))
            module.forward = lambda x, *_, **__: self.watcher.source(x, x.shape) if weighted else x
        elif re.search("Attention|Attn", kind):
            module.register_forward_pre_hook(lambda *_: self.inside.append(name))
            module.register_forward_hook(lambda *_: self.inside.__delitem__(-1))

    def run(self, watcher: Watcher, inputs: dict[str, Any]) -> None:
        self.watcher, self.inside = watcher, []
        plain_softmax = torch.softmax

        def softmax(scores: Tensor, dim: int = -1, *_: Any, **__: Any) -> Tensor:
            if self.inside and (module := self.inside[-1]) and scores.dim() > 2:
                self.inside[-1] = None  # Of a tower that loops over windows, the first will do.
                return watcher.softmax(module, scores)
            return plain_softmax(scores, dim)

        def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            return watcher.source(x, (*x.shape[:-1], len(weight)), weight)

        def convolve(
            real: Callable[..., Tensor],
            x: Tensor,
            weight: Tensor,
            bias: Any = None,
            *args: Any,
            **kwargs: Any,
        ) -> Tensor:
            shape = real(x.to("meta"), weight.to("meta"), None, *args, **kwargs).shape
            return watcher.source(x, shape)

        names = ("conv1d", "conv2d", "conv3d")
        convolutions: dict[str, Any] = {
            name: functools.partial(convolve, getattr(torch, name)) for name in names
        }
        # A row's maximum, taken off for safety, would tie each score to all the others.
        with (
            mock.patch.multiple(functional, softmax=softmax, linear=linear, **convolutions),
            mock.patch.object(functional, "scaled_dot_product_attention", plain_attention),
            mock.patch.object(functional, "embedding", lambda ids, table, *_, **__: table[ids]),
            mock.patch.object(torch, "softmax", softmax),
            mock.patch.multiple(
                Tensor,
                softmax=softmax,
                max=lambda x, *args, **kwargs: torch.max(x.detach(), *args, **kwargs),
                amax=lambda x, *args, **kwargs: torch.amax(x.detach(), *args, **kwargs),
            ),
        ):
            self.model(**inputs)
