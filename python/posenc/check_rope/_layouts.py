"""The ways to read a dump's axes as batch, tokens, heads and channels."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posenc._arrays import Array
from posenc.check_rope._dump import Dump
from posenc.check_rope._files import Tensor
from posenc.check_rope._floats import HALF, narrowest_type
from posenc.check_rope._model import Model
from posenc.check_rope._rotation import HALVES

USUAL_LAYOUTS = ("bhtd", "bthd", "tbhd", "thd", "htd", "btd", "tbd", "td", "hd", "d")


class Request(NamedTuple):
    """What the user has said of a dump. `positions` is an array, or the first token's."""

    before: Tensor
    after: Tensor
    positions: Array | int
    layout: str | None
    after_layout: str | None
    length: int | None


class Reading(NamedTuple):
    layout: str
    model: Model
    dump: Dump
    # This is 2 if the count of heads is the config's, 1 if it could be a shard's, and else 0.
    likelihood: int
    is_regrouped: bool = False


def arranged(values: Array, layout: str, model: Model) -> Array | None:
    """As [batch, tokens, heads, dim]. Without an axis of their own, heads lie side by side."""
    if len(layout) != values.ndim:
        return None
    missing = [axis for axis in "bthd" if axis not in layout]
    named = [*layout, *missing]
    values = values.reshape(values.shape + (1,) * len(missing))
    values = values.transpose([named.index(axis) for axis in "bthd"])
    channels = values.shape[3]
    for dim in model.dim, model.right.channels.width:
        if channels == dim or ("h" in missing and channels % dim == 0):
            return values.reshape(*values.shape[:2], -1, dim)
    return None


def positions_for(given: Array | int, batch: int, tokens: int, model: Model) -> Array | None:
    """As [batch * tokens, axes], if the shape of `given` allows."""
    axes = model.axes
    values = np.arange(tokens) + float(given) if isinstance(given, int) else given
    if axes > 1 and values.shape == (tokens, axes) and tokens != axes:
        values = values.T
    if axes > 1 and values.shape == (axes, tokens):
        if batch == axes and not model.rope.is_axial:
            return None  # The rows could be axes or sequences.
        values = values[:, None]
    if values.shape == (batch * tokens,):
        values = values.reshape(batch, tokens)
    shape = (1,) * (3 - values.ndim) + values.shape
    if shape not in itertools.product((1, axes), (1, batch), (tokens,)):
        return None
    if model.rope.is_axial and shape[0] != axes:
        raise ValueError(f"this RoPE needs --positions with {axes} axes, as [{axes}, tokens]")
    return np.broadcast_to(values, (axes, batch, tokens)).reshape(axes, -1).T


def layout_pairs(request: Request) -> list[tuple[str, str]]:
    layouts = [request.layout] if request.layout else USUAL_LAYOUTS
    if request.after_layout:
        return [(layout, request.after_layout) for layout in layouts]
    if request.before.values.shape == request.after.values.shape:
        return [(layout, layout) for layout in layouts]
    return list(itertools.product(layouts, USUAL_LAYOUTS))


def readings(model: Model, request: Request) -> list[Reading]:
    """All that the shapes allow, with the likeliest first."""
    before, after = request.before, request.after
    if not np.isfinite(before.values).all():
        raise ValueError(f"{before.source}: the inputs hold NaN or infinity")
    precision = max(narrowest_type(after.values), before.stored_as, key=lambda kind: kind.roundoff)
    is_half = before.stored_as == HALF or HALF.holds(after.values)
    underflow = 2.0**-22 if is_half else 2.0**-124
    info, found, token_counts = model.config.layer_info(model.layer), [], set()
    for first, second in layout_pairs(request):
        old, new = arranged(before.values, first, model), arranged(after.values, second, model)
        if old is None or new is None or old.shape != new.shape:
            continue
        batch, tokens, heads, dim = old.shape
        token_counts.add(tokens)
        if (positions := positions_for(request.positions, batch, tokens, model)) is None:
            continue
        in_use = math.floor(positions.max()) + 1
        if request.length is not None and request.length < in_use:
            raise ValueError(f"--length is {request.length}, but the positions reach {in_use - 1}")
        old, new = old.reshape(-1, heads, dim), new.reshape(-1, heads, dim)
        found.append(
            Reading(
                first if first == second else f"{first} and then {second}",
                replace(model, dim=dim).at_length(request.length or in_use),
                Dump(old, new, positions, precision, underflow),
                (heads in (info.heads, info.kv_heads)) + (heads <= info.heads),
            )
        )
    if not found:
        raise ValueError(mismatch(model, request, token_counts))
    return sorted(found, key=lambda reading: -reading.likelihood)


def mismatch(model: Model, request: Request, token_counts: set[int]) -> str:
    if token_counts:
        counts = " or ".join(map(str, sorted(token_counts)))
        wanted = "[tokens] or [batch, tokens]"
        if model.axes > 1:
            wanted = f"[tokens] or [{model.axes} axes, batch, tokens]"
        shape = np.shape(request.positions)
        return f"the positions have shape {shape}, but must be {wanted}, with {counts} tokens"
    layout = f"the layout {request.layout}" if request.layout else "any usual layout"
    widths = " or ".join(map(str, dict.fromkeys([model.dim, model.right.channels.width])))
    return (
        f"the shapes {request.before.values.shape} and {request.after.values.shape} are not the "
        f"same heads of {widths} channels in {layout}. See --layout"
    )


def regrouped(reading: Reading) -> Reading:
    """For an engine that writes adjacent pairs out as halves, as transformers' DeepSeek does."""
    channels, after = reading.model.right.channels, reading.dump.after
    restored, halves = after.copy(), channels._replace(pairing=HALVES)
    for target, source in zip(channels.members(), halves.members(), strict=True):
        restored[..., target] = after[..., source]
    return reading._replace(dump=replace(reading.dump, after=restored), is_regrouped=True)
