"""Leads a model to posenc through transformers' own registries of attention and of masks.

Those look a function up by the name in the config. But other models may share that config, and
`generate_batch` and Whisper's timestamps check or set the name. So the config stays as it is, and
only the modules that do the looking up see another name.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import prepare_padding_mask

from posenc.transformers._interface import attention_function
from posenc.transformers._masks import RUNNING, describe_mask

NAME = "posenc"
AttentionInterface.register(NAME, attention_function)
AttentionMaskInterface.register(NAME, describe_mask)


class RoutedConfig:
    """A view of a config, which differs in that one name."""

    _attn_implementation = NAME

    def __init__(self, own: Any) -> None:
        object.__setattr__(self, "own", own)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.own, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.own, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return RoutedConfig, (self.own,)


class Routed:
    """For attention layers, and for the encoders that make masks but are not models."""

    def _is_routed(self) -> bool:
        return True

    @property
    def config(self) -> Any:
        own = self.__dict__["config"]
        return RoutedConfig(own) if self._is_routed() else own

    @config.setter
    def config(self, config: Any) -> None:
        self.__dict__["config"] = config.own if isinstance(config, RoutedConfig) else config


class RoutedStack(Routed):
    """A model's `config` is public, so it is routed only within the model's own `forward`."""

    _own: Any

    def _is_routed(self) -> bool:
        return torch.compiler.is_dynamo_compiling() or RUNNING.stack is self

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = cls._own

        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            wants_weights = kwargs.get("output_attentions")
            if wants_weights is None and self.config.output_attentions:
                wants_weights = kwargs["output_attentions"] = True
            if torch.compiler.is_dynamo_compiling() and not wants_weights:
                return own.forward(self, *args, **kwargs)
            outer = RUNNING.stack, RUNNING.wants_weights
            RUNNING.stack, RUNNING.wants_weights = self, bool(wants_weights)
            try:
                return own.forward(self, *args, **kwargs)
            finally:
                RUNNING.stack, RUNNING.wants_weights = outer

        # Trainer and generate read which inputs a model takes from its signature.
        forward.__signature__ = inspect.signature(own.forward)  # type: ignore[attr-defined]
        forward.__doc__ = own.forward.__doc__
        cls.forward = forward  # type: ignore[attr-defined]


class Generating:
    def create_masks_for_generate(self, attention_mask: Tensor | None, **others: Any) -> Any:
        """A static cache needs a mask of a fixed shape, but that need not be an array of pairs."""
        cache: Any = others.get("cache", others.get("past_key_values"))
        cache = getattr(cache, "self_attention_cache", cache)
        return prepare_padding_mask(attention_mask, cache.get_max_length(), 0)
