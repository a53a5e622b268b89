"""From a Hugging Face config.json to each layer's encoding. See docs/model-configs.md."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from posenc._arrays import Array
from posenc._encoding import Encoding
from posenc._encodings.grids import PatchGrid
from posenc._encodings.rotary import Rope, axes_of
from posenc._mask import Mask
from posenc._natives import holds_transposes, native_config
from posenc.scaling import Frequencies

# One more than the reader takes, so that it refuses a larger file, and no more of that is read.
MOST_BYTES = 2**24 + 1


class LayerInfo(NamedTuple):
    """A layer's sizes, the keys that it sees, and its inputs."""

    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    causal: bool
    window: int | None
    chunk: int | None
    kv_from: int | None
    raw_keys: bool
    has_sinks: bool
    query_data_width: int
    position_axes: int
    window_shift: int
    grid: PatchGrid | None


class TableInfo(NamedTuple):
    """A learned table that a layer takes."""

    name: str
    shape: tuple[int, int]
    per_layer: bool
    is_embedding: bool


class Layer(NamedTuple):
    """For `attention(q, k, v, layer.encoding)`. The encoding has the mask, scale and softcap.

    `options` has the same as keywords, for an encoding that takes its place.
    """

    encoding: Encoding
    options: dict[str, Any]


class ConfigLayer(Encoding):
    def __init__(self, config: "Config", index: int, tokens: int, *tables: Array) -> None:
        self._config, self._index = config, index
        self._transposes = holds_transposes(config._native)
        source, name, path = config._origin
        named = {f"table{i}": table for i, table in enumerate(tables)}
        settings = {"source": source, "name": name, "path": path, "index": index, "tokens": tokens}
        super().__init__("ConfigLayer", named, **settings)
        self._learns_in_transforms = any("gain" in own.name for own in config.tables(index, tokens))

    def __repr__(self) -> str:
        return f"ConfigLayer({self._config.describe(self._index)})"

    def _own_arrays(self) -> list[Array]:
        return [table.T if self._transposes else table for table in self.tables]


def mask_of(info: LayerInfo) -> Mask:
    if info.causal:
        mask = Mask.sliding(info.window) if info.window else Mask.causal()
    else:
        mask = Mask() if info.window is None else Mask.band(info.window, info.window)
    return mask & Mask.chunks(info.chunk) if info.chunk else mask


class Config:
    """A model's attention as its config describes it. `read_config` makes one."""

    def __init__(self, source: bytes, name: str, path: tuple[str, ...] = ()) -> None:
        self._origin = source, name, path
        self._native = native_config(source, name, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, self._origin

    def _within(self, step: str) -> "Config":
        source, name, path = self._origin
        return Config(source, name, (*path, step))

    def layer(self, index: int, tokens: int, *tables: Array) -> Layer:
        """`tokens` is the largest position in use plus 1. `tables` lists the tables to pass."""
        encoding = ConfigLayer(self, index, tokens, *tables)
        blanks = [np.zeros(table.shape, np.float32) for table in encoding.tables]
        scale, softcap = self._native.options(blanks, index, tokens)
        mask = mask_of(self.layer_info(index))
        return Layer(encoding, {"mask": mask, "scale": scale, "softcap": softcap})

    def layer_info(self, index: int) -> LayerInfo:
        """The layer's sizes, its window, and what else its cache needs."""
        *fields, grid = self._native.layer_info(index)
        return LayerInfo._make([*fields, PatchGrid(*grid) if grid else None])

    def tables(self, index: int, tokens: int) -> list[TableInfo]:
        """The learned tables that `layer` takes, in its order."""
        return [TableInfo._make(fields) for fields in self._native.tables(index, tokens)]

    def rope(self, index: int, tokens: int) -> Rope | None:
        """The layer's Rope, if it has exactly one."""
        if (native := self._native.rope(index, tokens)) is None:
            return None
        rotary_dim, pairing, base, placement, axes = native.fields()
        axes = axes_of(axes) if axes.of_pair else None
        plain = Rope(rotary_dim, pairing, base=base, placement=placement, axes=axes)
        own = Frequencies(*native.frequencies())
        return plain if own == Frequencies(*plain.frequencies()) else plain.with_scaling(own)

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
        return self._within("encoder")

    def decoder(self) -> "Config":
        return self._within("decoder")

    def cross_attention(self) -> "Config":
        return self._within("cross")

    def parts(self) -> list[str]:
        """The keys of a multimodal model's other sections, such as "vision_config"."""
        return self._native.parts()

    def part(self, key: str) -> "Config":
        return self._within("." + key)


def read_config(path: str | os.PathLike[str]) -> Config:
    """From a file, or from the config.json in a folder. What is not understood is refused."""
    file = Path(path, "config.json") if Path(path).is_dir() else Path(path)
    try:
        with file.open("rb") as stream:
            source = stream.read(MOST_BYTES)
    except OSError as error:
        raise ValueError(f"{file}: does not exist or cannot be read") from error
    return Config(source, str(file).encode(errors="replace").decode())


def parse_config(text: str) -> Config:
    """From the text of a config."""
    return Config(text.encode(), "config.json")
