"""From descriptions to the extension's objects."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy
from posenc._descriptions import Later, evaluated

SETTINGS = """DynamicNtk Frequencies GridLayout KerpleForm Linear Llama3 LongRope Mask Ntk Pairing
PatchGrid Power Proportional Resampling RopeAxes RopePlacement SinusoidalLayout T5Direction
Truncated Yarn""".split()  # noqa: SIM905
SETTING_NAMES = {name: getattr(_core, name) for name in SETTINGS} | {"Rope": _core.RopeSettings}


@functools.lru_cache(maxsize=256)
def native_setting(description: str) -> Any:
    """For a Rope, this gives its settings."""
    return evaluated(description, SETTING_NAMES)


@functools.lru_cache(maxsize=16)
def native_config(source: bytes, name: str, path: tuple[str, ...]) -> Any:
    """Each step of the path is a stack of an encoder-decoder, or a part's key after a dot."""
    if not path:
        return _core.parse_config(source, name)
    whole, step = native_config(source, name, path[:-1]), path[-1]
    stacks = {"encoder": whole.encoder, "decoder": whole.decoder, "cross": whole.cross_attention}
    return stacks[step]() if step in stacks else whole.part(step[1:])


def holds_transposes(config: Any) -> bool:
    """Inkling's checkpoints store the transpose of the table that C++ holds and differentiates."""
    return bool(config.model_type().startswith("inkling"))


class Constructors:
    """What the names of encodings mean, in float or in double."""

    def __init__(self, double: bool, borrows: bool) -> None:
        self.core = _core.Double if double else _core.Float
        self.names = {name: getattr(self.core, name) for name in dir(self.core) if name[0] != "_"}
        self.names |= SETTING_NAMES | {
            "Alibi": self.alibi,
            "Compose": lambda *parts: self.core.Compose([self.encoding(part) for part in parts]),
            "ConfigLayer": self.config_layer,
        }
        if borrows:
            self.names["TableRope"] = self.core.borrowing_table_rope

    def encoding(self, value: Any) -> Any:
        return self.core.Rope(value) if isinstance(value, _core.RopeSettings) else value

    def alibi(self, heads: Any, max_bias: float | None = None) -> Any:
        slopes = heads if max_bias is None else _core.alibi_slopes(heads, max_bias)
        return self.core.Alibi(np.asarray(slopes).tolist())

    def config_layer(self, *arguments: Any) -> Any:
        *tables, source, name, path, index, tokens = arguments
        config = native_config(source, name, tuple(path))
        if holds_transposes(config):
            tables = [table.T.copy() for table in tables]
        make = config.double_encoding if self.core is _core.Double else config.float_encoding
        return make(tables, index, tokens)


constructors = functools.cache(Constructors)


@functools.lru_cache(maxsize=256)
def prepared(description: str, double: bool, borrows: bool) -> Any:
    made = constructors(double, borrows)
    return made.encoding(evaluated(description, made.names))


def native_encoding(
    description: str, double: bool, given: Iterable[Array] = (), borrows: bool = False
) -> Any:
    """With `borrows` it serves one call, so large tables that are not learned need no copy."""
    native = prepared(description, double, borrows)
    if not isinstance(native, Later):
        return native
    dtype = "float64" if double else "float32"
    tables: Sequence[Any] = [as_numpy(table, dtype, "a table") for table in given]
    return native.of(iter(tables))
