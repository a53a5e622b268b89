"""Makes one model use posenc, and undoes that."""

from typing import TypeVar

from torch import nn

from posenc import Encoding
from posenc.transformers._classes import undo
from posenc.transformers._interface import require_own_attention
from posenc.transformers._modules import OTHERS, ROTARY, SPEECH, family_of, is_model
from posenc.transformers._plan import has_rope, plan
from posenc.transformers._probe import prove
from posenc.transformers._saving import Saving, mark_base_name
from posenc.transformers._swap import Swap

Model = TypeVar("Model", bound=nn.Module)


def require_known(model: nn.Module, skip_padding: bool) -> None:
    for module in model.modules():
        kind, family = type(module).__name__, family_of(module)
        if family and family not in ROTARY + OTHERS:
            raise ValueError(f"posenc cannot serve {kind} ({family}) exactly")
        if skip_padding and family in SPEECH:
            raise ValueError(f"skip_padding is not for {kind}, whose convolutions read the padding")
        if is_model(module) and family:
            require_own_attention(module.config._attn_implementation)
    if not any(family_of(module) for module in model.modules()):
        raise ValueError(f"posenc cannot serve {type(model).__name__}: it is not transformers' own")
    if devices := {p.device.type for p in model.parameters()} - {"cpu"}:
        raise ValueError(f"posenc runs on the CPU, but the model is on {devices.pop()}")


def patch(
    model: Model, encoding: Encoding | Swap | None = None, *, skip_padding: bool = False
) -> Model:
    """Makes this one model use posenc, in place, and returns it. It replaces an earlier patch.

    In a model with RoPE, `encoding` takes the place of each layer's. It may be a function of that
    Rope, which is called for each such layer in turn:
    `lambda rope: rope.with_scaling(posenc.scaling.Yarn(4, 2048))`. Its learned tables join the
    model's parameters until `unpatch`.

    Padded keys cost nothing. With `skip_padding`, neither do the queries of padding at a row's end,
    so the model's outputs there are no longer transformers'.

    It first compares posenc with the model's own modules on small inputs. It raises ValueError,
    and changes nothing, if posenc cannot give the same results.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"a model is needed, not {type(model).__name__}")
    require_known(model, skip_padding)
    swap = (lambda _: encoding) if isinstance(encoding, Encoding) else encoding
    if swap and not any(has_rope(module) for module in model.modules()):
        raise ValueError(f"{type(model).__name__} has no RoPE for another encoding to replace")
    changes = plan(model, swap, skip_padding=skip_padding)
    for change in changes:
        change.require_free()
    prove(model, any(Saving in change.mixins for change in changes))
    unpatch(model)
    for change in changes:
        change.apply()
    mark_base_name(model)
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, and returns the model. It leaves one that is not patched as it is."""
    for module in model.modules():
        undo(module)
    mark_base_name(model)
    return model
