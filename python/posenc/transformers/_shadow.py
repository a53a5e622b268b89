"""A cheap float32 copy of a module, on which a probe can run without touching the original.

It has the original's classes and settings, but seeded noise for weights. So a probe reads no
weight, and is as sharp on a model in bfloat16, or with tables that start at zero, as on any other.
"""

import copy
import functools
import math
import re
import warnings
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig
from transformers.pytorch_utils import Conv1D

from posenc.transformers._classes import undo
from posenc.transformers._modules import own_class, own_name

# A patched model skips some of the modules with these names, or has them return stand-ins.
BYPASSED = re.compile("rotary|rel_|relative|distance|drop")


def isolated(check: Callable[..., None]) -> Callable[..., None]:
    """Runs it on a new thread, which is free of the caller's autocast and torch's other modes."""

    @functools.wraps(check)
    def run(*args: Any) -> None:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with ThreadPoolExecutor(1) as thread:
                thread.submit(torch.no_grad()(check), *args).result()

    return run


def generator(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def noise(name: str, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator(name), dtype=torch.float32)


def noisy_parameter(name: str, shape: torch.Size) -> Tensor:
    if len(shape) < 2:
        return noise(name, *shape) / 4 + ("weight" in name)
    # Rows overlap in memory, so that a vocabulary's table is small.
    values = noise(name, sum(shape)) / (math.prod(shape[1:]) ** 0.5 if len(shape) > 2 else 1)
    return values.as_strided(shape, [1] * len(shape))


class Shuffle(nn.Module):
    """Stands in for a linear layer: each output is one of the inputs, plus a bias."""

    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.in_features, self.out_features = inputs, outputs
        self.sources = torch.randint(inputs, (outputs,), generator=generator(name))
        self.bias = noise(name, outputs) / 4

    @functools.cached_property
    def weight(self) -> Tensor:
        zeros = self.bias.new_zeros(self.out_features, self.in_features)
        return zeros.scatter_(1, self.sources[:, None], 1)

    def forward(self, x: Tensor) -> Tensor:
        return x.gather(-1, self.sources.expand(*x.shape[:-1], -1)) + self.bias


class NoExperts(nn.Module):
    def forward(self, x: Tensor, *_: Any, **__: Any) -> Tensor:
        return x


def unround_frequencies(rotary: Any) -> None:
    """`model.half()` rounds RoPE's frequencies too. That is no edit, and posenc's stay exact."""
    for name, exact in own_class(rotary)(rotary.config).named_buffers():
        held = rotary._buffers.get(name)
        half, bfloat = exact.half(), exact.bfloat16()
        roundings = half, bfloat, half.bfloat16(), bfloat.half()
        if held is not None and any(held.equal(rounded.float()) for rounded in roundings):
            rotary._buffers[name] = exact


def drop_observers(module: nn.Module) -> None:
    """Hooks that may gather statistics must not see the probe. Positions travel as keywords."""
    module._forward_hooks.clear()
    for key in module._forward_pre_hooks.keys() - module._forward_pre_hooks_with_kwargs.keys():
        del module._forward_pre_hooks[key]


def plain_config(config: Any) -> Any:
    """Other kinds of attention would compile, and sdpa has no softcap."""
    config = copy.copy(config)
    is_capped = getattr(config, "attn_logit_softcapping", None)
    if config._attn_implementation not in ("sdpa", None) or is_capped:
        config._attn_implementation_internal = "eager"
    return config


class Shadows:
    """Makes shadows. Layers share the stand-ins that have the same name and shape."""

    def __init__(self) -> None:
        self.shuffle = functools.cache(Shuffle)
        self.parameter = functools.cache(noisy_parameter)
        self.configs: dict[int, Any] = {}

    def of(self, module: nn.Module, name: str = "") -> nn.Module:
        if isinstance(module, nn.Linear):
            return self.shuffle(name, module.in_features, module.out_features)
        if isinstance(module, Conv1D):
            return self.shuffle(name, module.weight.shape[0], module.nf)
        if own_name(module).endswith("Experts"):
            return NoExperts()
        twin: Any = object.__new__(type(module))
        for key, value in vars(module).items():
            if isinstance(value, MethodType) and value.__self__ is module:
                vars(twin)[key] = MethodType(value.__func__, twin)
            elif key not in ("forward", "_compiled_call_impl"):  # These would run the original.
                vars(twin)[key] = self.attribute(value)
        undo(twin)
        vars(twin)["training"] = False
        if not BYPASSED.search(name):
            drop_observers(twin)
        for key, buffer in twin._buffers.items():
            twin._buffers[key] = self.attribute(buffer)
        is_rotary = name == "rotary_emb"
        for key, weights in twin._parameters.items():
            if weights is not None and weights.is_floating_point():
                twin._parameters[key] = (
                    self.attribute(weights) if is_rotary else self.parameter(key, weights.shape)
                )
        for key, child in twin._modules.items():
            twin._modules[key] = None if child is None else self.of(child, key)
        if is_rotary and own_class(twin):
            unround_frequencies(twin)
        return twin

    def attribute(self, value: Any) -> Any:
        if isinstance(value, dict | list | set):
            return copy.copy(value) if value else type(value)()
        if isinstance(value, Tensor):
            dtype = torch.float32 if value.is_floating_point() else value.dtype
            return value.detach().to(dtype, copy=True)
        if isinstance(value, PretrainedConfig):
            if id(value) not in self.configs:
                self.configs[id(value)] = plain_config(value)
            return self.configs[id(value)]
        return value
