"""The right rotation for a layer of a model, and its kin with another width, base or scaling."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from posenc import Config, Pairing, RopePlacement, encode_keys, scaling
from posenc._arrays import Array
from posenc._encodings.rotary import Rope
from posenc.check_rope._rotation import ADJACENT, HALVES, QUARTERS, Channels, Rotation

# A vision tower's positions are rows and columns of patches, which stay small.
IMAGE_SIDE = 256
UNSTATED_LENGTH = 2**13
LONGEST_PROBE = 2**17
# Many configs state the length before their scaling, so float32 angles get at least this reach.
LEAST_FLOAT32_REACH = 2**18


class ScalingForm(NamedTuple):
    """A scaling that lacks only its factor. `wording` has a field for it."""

    wording: str
    with_factor: Callable[[float], scaling.Scaling]


class LayerRope(NamedTuple):
    rotation: Rotation
    base: float
    # The axes of a vision tower each have a ladder of frequencies, and cannot share a position.
    is_axial: bool = False
    is_normed: bool = False


@functools.lru_cache(maxsize=4096)
def scaled_ladder(width: int, base: float, change: scaling.Scaling | None) -> tuple[Array, float]:
    values, amplitude = Rope(width, Pairing.halves, base=base, scaling=change).frequencies()
    return np.array(values), amplitude


def rope_description(config: Config, layer: int) -> str:
    return config.describe(layer).partition(";")[0]


@functools.lru_cache(maxsize=256)
def read_rope(config: Config, layer: int, length: int) -> LayerRope | None:
    if not config.has_attention(layer):
        return None
    info = config.layer_info(layer)
    reach = max(config.max_positions() or 0, LEAST_FLOAT32_REACH)
    if (rope := config.rope(layer, length)) is None:
        rotates = rope_description(config, layer).startswith("RoPE,")
        return probe_rope(config, layer, length, reach) if rotates else None
    settings = rope._settings
    width, axes = settings["rotary_dim"], settings["axes"]
    start = 0 if settings["placement"] == RopePlacement.start else info.head_dim - width
    channels = Channels(start, width, settings["pairing"].name)
    frequencies, amplitude = rope.frequencies()
    axis_of_pair = np.array(axes.of_pair) if axes else np.zeros(width // 2, int)
    rotation = Rotation(channels, np.array(frequencies), axis_of_pair, amplitude, reach)
    return LayerRope(rotation, settings["base"], is_axial=bool(axes and not axes.allows_single))


def probe_rope(config: Config, layer: int, length: int, reach: int) -> LayerRope:
    """Reads the angles from what the layer does to each channel, one step along each axis.

    A config gives no Rope where a norm follows it, or where each axis has half of the head.
    """
    info = config.layer_info(layer)
    width, axes = info.head_dim, info.position_axes
    gains = [np.ones(own.shape) for own in config.tables(layer, length) if not own.is_embedding]
    encoding = config.layer(layer, max(length, 2), *gains).encoding
    units = np.eye(width)[:, None, None].repeat(axes, 2)
    steps = np.eye(axes, dtype=np.int64)[None] if axes > 1 else 1
    images = encode_keys(units, encoding, steps)[:, 0].swapaxes(0, 1)
    partner = int(np.flatnonzero(images[:, 0].any(0))[-1])
    channels = Channels(0, width, {width // 4: QUARTERS, width // 2: HALVES, 1: ADJACENT}[partner])
    angles = np.angle(channels.pairs(images[:, channels.members()[0]]).diagonal(0, 1, 2))
    frequencies = angles.sum(0)
    base = float(frequencies[0] / frequencies[:2][-1]) ** (width / 2 / axes)
    rotation = Rotation(channels, frequencies, abs(angles).argmax(0), 1, reach)
    return LayerRope(rotation, base, is_axial=axes > 1, is_normed=axes == 1)


@functools.lru_cache(maxsize=4)
def layers_by_rope(config: Config) -> dict[str, int]:
    """The first layer with each kind of RoPE that the model has."""
    kinds: dict[str, int] = {}
    for layer in range(config.layers()):
        if read_rope(config, layer, 1):
            kinds.setdefault(rope_description(config, layer), layer)
    return kinds


def choose_layer(config: Config, layer: int | None) -> int:
    if layer is not None and not 0 <= layer < config.layers():
        raise ValueError(f"--layer is {layer}, but the layers are 0 to {config.layers() - 1}")
    kinds = layers_by_rope(config) if layer is None else {}
    if len(kinds) > 1:
        listed = "; ".join(f"layer {index} has {kind}" for kind, index in kinds.items())
        raise ValueError(f"the layers rotate differently, so pass --layer: {listed}")
    layer = next(iter(kinds.values()), layer or 0)
    if not read_rope(config, layer, 1):
        found = rope_description(config, layer)
        raise ValueError(f"layer {layer} has no single RoPE to check. It has: {found}")
    return layer


@dataclass(frozen=True, eq=False)
class Model:
    """A layer with `length` tokens in use, as a dump with `dim` channels in a head sees it."""

    config: Config
    layer: int
    length: int
    dim: int
    # These replace the config's, for an engine that differs in a way that is harmless.
    pairing: str | None = None
    amplitude: float | None = None

    @cached_property
    def rope(self) -> LayerRope:
        rope = read_rope(self.config, self.layer, self.length)
        assert rope is not None
        return rope

    @cached_property
    def right(self) -> Rotation:
        rotation = self.rope.rotation
        start, width, pairing = rotation.channels
        channels = Channels(0 if width == self.dim else start, width, self.pairing or pairing)
        return replace(rotation, channels=channels, amplitude=self.amplitude or rotation.amplitude)

    @property
    def axes(self) -> int:
        return self.config.layer_info(self.layer).position_axes

    def at_length(self, length: int) -> "Model":
        return replace(self, length=max(length, 1))

    def rotates_like(self, other: "Model") -> bool:
        mine, theirs = self.right, other.right
        same_frequencies = np.array_equal(mine.frequencies, theirs.frequencies)
        return same_frequencies and mine.amplitude == theirs.amplitude

    @cached_property
    def long_length(self) -> int:
        """A length that shows the mistakes which matter to this model."""
        if self.rope.is_axial:
            return IMAGE_SIDE
        stated = self.config.max_positions() or UNSTATED_LENGTH
        usual, short = min(stated, LONGEST_PROBE), self.at_length(1)
        # Dynamic NTK starts only past the stated length.
        lengths = usual, stated, min(2 * stated, 2**32)
        return next((n for n in lengths if not self.at_length(n).rotates_like(short)), usual)

    @property
    def other_layers(self) -> dict[str, "Model"]:
        info, own = self.config.layer_info, rope_description(self.config, self.layer)
        return {
            kind: replace(self, layer=layer)
            for kind, layer in layers_by_rope(self.config).items()
            if kind != own and info(layer).head_dim == info(self.layer).head_dim
        }

    def scaling_forms(self) -> Iterator[ScalingForm]:
        """The scalings that have one factor, at each trained length that is likely."""
        yield ScalingForm("linear x{:.8g}", scaling.Linear)
        stated = self.config.max_positions() or UNSTATED_LENGTH
        for n in dict.fromkeys([*(2**power for power in range(11, 19)), 1024, 512, 256, stated]):
            yarn, llama = (partial(f, trained_length=n) for f in (scaling.Yarn, scaling.Llama3))
            source = f"x{{:.8g}} from {n}"
            yield ScalingForm(f"YaRN {source}, truncated", yarn)
            yield ScalingForm(f"Llama 3 {source}", llama)
            yield ScalingForm(f"YaRN {source}, not truncated", partial(yarn, truncate=False))
            yield ScalingForm(f"Llama 3 {source}, not blended", partial(llama, high_freq_factor=1))

    @cached_property
    def _own_scaling(self) -> scaling.Scaling | None:
        """A config gives only frequencies, so this recognises the scaling that made them."""
        width, base, own = self.right.channels.width, self.rope.base, abs(self.right.frequencies)
        plain = scaled_ladder(width, base, None)[0]
        for form in self.scaling_forms():
            # In each form, a frequency is linear in the inverse of the factor.
            halved = scaled_ladder(width, base, form.with_factor(2))[0]
            inverse = 1 - (plain[-1] - own[-1]) / (2 * (plain[-1] - halved[-1]))
            if 1e-9 < inverse < 1e9:
                found = form.with_factor(float(1 / inverse))
                if np.allclose(scaled_ladder(width, base, found)[0], own, 1e-9, 0):
                    return found
        return None

    def with_scaling(
        self, channels: Channels, base: float, change: scaling.Scaling | None
    ) -> Rotation:
        """`change` takes the place of the config's scaling, and brings its own amplitude."""
        right = self.right
        frequencies, amplitude = scaled_ladder(channels.width, base, change)
        nearest = np.arange(channels.width // 2) * right.channels.width // channels.width
        if self.rope.is_axial:
            power = np.log(base) / np.log(self.rope.base)
            ratios = frequencies / scaled_ladder(channels.width, base, None)[0]
            frequencies = ratios * abs(right.frequencies[nearest]) ** power
        signed = frequencies * np.sign(right.frequencies[0])
        amplitude = self.amplitude or amplitude
        return Rotation(
            channels, signed, right.axis_of_pair[nearest], amplitude, right.float32_reach
        )

    def with_own_scaling(self, channels: Channels, base: float) -> Rotation:
        right = self.right
        if (channels.width, base) == (right.channels.width, self.rope.base):
            return replace(right, channels=channels)
        rotation = self.with_scaling(channels, base, self._own_scaling)
        if self._own_scaling is None:
            # The other scalings divide a frequency by a number that depends on the pair's index.
            plain = self.with_scaling(right.channels, self.rope.base, None)
            logs = np.log(np.maximum(right.frequencies / plain.frequencies, 1e-300))
            places = np.linspace(0, len(logs) - 1, channels.width // 2)
            ratios = np.exp(np.interp(places, np.arange(len(logs)), logs))
            rotation = replace(rotation, frequencies=rotation.frequencies * ratios)
        return replace(rotation, amplitude=right.amplitude)
