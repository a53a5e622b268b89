"""Makes one model use posenc, and undoes that."""

from typing import TypeVar

from torch import nn

from posenc import Encoding
from posenc.transformers._attend import require_own_attention
from posenc.transformers._modules import OTHERS, ROTARY, family_of
from posenc.transformers._plan import has_rope, plan
from posenc.transformers._probe import prove
from posenc.transformers._record import undo
from posenc.transformers._swap import Swap

Model = TypeVar("Model", bound=nn.Module)


def require_known(model: nn.Module) -> None:
    for name, module in model.named_modules():
        kind, family = type(module).__name__, family_of(module)
        is_own = type(module).__module__.startswith("transformers.models.")
        if (family and family not in ROTARY + OTHERS) or ("Attention" in kind and not is_own):
            raise ValueError(f"posenc cannot serve {kind} ({family or name}) exactly")
        if vars(module).get("reorder_and_upcast_attn"):
            raise ValueError(f"posenc cannot serve {kind} with reorder_and_upcast_attn")
        if hasattr(type(module), "config_class") and family:
            require_own_attention(module.config._attn_implementation)
    if not any(family_of(module) for module in model.modules()):
        raise ValueError(f"posenc cannot serve {type(model).__name__}: it is not transformers' own")
    if devices := {p.device.type for p in model.parameters()} - {"cpu"}:
        raise ValueError(f"posenc runs on the CPU, but the model is on {devices.pop()}")


def patch(model: Model, encoding: Encoding | Swap | None = None) -> Model:
    """Makes this one model use posenc, in place, and returns it.

    In a model with RoPE, `encoding` takes the place of each layer's. It may be a function of that
    Rope, which is called for each such layer in turn:
    `lambda rope: rope.with_scaling(posenc.scaling.Yarn(4, 2048))`. Its learned tables join the
    model's parameters until `unpatch`.

    It first compares posenc with the model's own modules on small inputs. It raises ValueError,
    and changes nothing, if posenc cannot give the same results.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"a model is needed, not {type(model).__name__}")
    require_known(model)
    swap = (lambda _: encoding) if isinstance(encoding, Encoding) else encoding
    if swap and not any(has_rope(module) for module in model.modules()):
        raise ValueError(f"{type(model).__name__} has no RoPE for another encoding to replace")
    changes = plan(model, swap)
    for change in changes:
        change.require_free()
    prove(model)
    unpatch(model)
    for change in changes:
        change.apply()
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, and returns the model. It leaves one that is not patched as it is."""
    for module in model.modules():
        undo(module)
    return model
