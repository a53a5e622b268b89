"""From a Hugging Face config.json to each layer's encoding. See docs/model-configs.md."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy
from posenc._core import LayerInfo, TableInfo
from posenc._encoding import Encoding
from posenc._encodings.rotary import Rope, rope_of
from posenc._mask import Mask


class Layer(NamedTuple):
    """For `attention(q, k, v, layer.encoding)`. The encoding has the mask, scale and softcap.

    `options` has the same as keywords, for an encoding that takes its place.
    """

    encoding: Encoding
    options: dict[str, Any]


class TransposingEncoding(Encoding):
    """Inkling's checkpoints store the transpose of the table that C++ holds."""

    def _oriented(self, gradients: Sequence[Any]) -> Sequence[Any]:
        return [gradient.reshape(gradient.shape[::-1]).T for gradient in gradients]


class Config:
    """A model's attention as its config describes it. `read_config` makes one."""

    def __init__(self, native: _core.Config) -> None:
        self._native = native

    def layer(self, index: int, tokens: int, *tables: Array) -> Layer:
        """`tokens` is the largest position in use plus 1. `tables` lists the tables to pass."""

        def build(core: Any, *values: Any) -> Any:
            config = self._native
            make = config.double_encoding if core is _core.Double else config.float_encoding
            return make(values, index, tokens)

        values = [as_numpy(table, np.float32, "a table") for table in tables]
        mask, scale, softcap = self._native.options(values, index, tokens)
        kind = TransposingEncoding if self.model_type().startswith("inkling") else Encoding
        return Layer(kind(build, *tables), {"mask": Mask(mask), "scale": scale, "softcap": softcap})

    def layer_info(self, index: int) -> LayerInfo:
        """The layer's sizes, its window, and what else its cache needs."""
        return self._native.layer_info(index)

    def tables(self, index: int, tokens: int) -> list[TableInfo]:
        """The learned tables that `layer` takes, in its order."""
        return self._native.tables(index, tokens)

    def rope(self, index: int, tokens: int) -> Rope | None:
        """The layer's Rope, if it has exactly one."""
        settings = self._native.rope(index, tokens)
        return None if settings is None else rope_of(settings)

    def has_attention(self, index: int) -> bool:
        """False for the other layers of a hybrid model."""
        return self._native.has_attention(index)

    def describe(self, index: int) -> str:
        """One line for people to read. Its wording may change."""
        return self._native.describe(index)

    def model_type(self) -> str:
        return self._native.model_type()

    def layers(self) -> int:
        return self._native.layers()

    def hidden_size(self) -> int:
        return self._native.hidden_size()

    def max_positions(self) -> int | None:
        """The longest sequence that the model is meant for, where its config says."""
        return self._native.max_positions()

    def is_encoder_decoder(self) -> bool:
        """If so, choose `encoder`, `decoder` or `cross_attention` first."""
        return self._native.is_encoder_decoder()

    def encoder(self) -> "Config":
        return Config(self._native.encoder())

    def decoder(self) -> "Config":
        return Config(self._native.decoder())

    def cross_attention(self) -> "Config":
        return Config(self._native.cross_attention())

    def parts(self) -> list[str]:
        """The keys of a multimodal model's other sections, such as "vision_config"."""
        return self._native.parts()

    def part(self, key: str) -> "Config":
        return Config(self._native.part(key))


def read_config(path: str | os.PathLike[str]) -> Config:
    """From a file, or from the config.json in a folder. What is not understood is refused."""
    return Config(_core.read_config(path))


def parse_config(text: str) -> Config:
    """From the text of a config."""
    return Config(_core.parse_config(text))
