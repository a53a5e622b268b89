"""Which methods each module of a model gets. No class or global is changed."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from torch import nn

from posenc.transformers._attend import Interface
from posenc.transformers._layers import FUNCTIONS, METHODS, without_zero_bias
from posenc.transformers._masks import MASK_BUILDERS, refuse
from posenc.transformers._modules import ROTARY, family_of
from posenc.transformers._rebind import names_used, with_globals
from posenc.transformers._record import Change, refuse_to_save
from posenc.transformers._rotary import Ropes, rotating
from posenc.transformers._swap import Swap, Swaps, state_dict

REPLACEMENTS = {"ALL_ATTENTION_FUNCTIONS": Interface(), **MASK_BUILDERS, **FUNCTIONS}


def without_weights(forward: Callable[..., Any]) -> Callable[..., Any]:
    """transformers would return an empty tuple of attentions without a word."""

    @functools.wraps(forward)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("output_attentions") or self.config.output_attentions:
            refuse("output_attentions")
        return forward(self, *args, **kwargs)

    return wrapped


def new_methods(module: nn.Module, replacements: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    kind = type(module)
    methods: dict[str, Callable[..., Any]] = {}
    for name in ("forward", "_create_attention_masks"):
        function = inspect.getattr_static(kind, name, None)
        if isinstance(function, FunctionType) and names_used(function) & replacements.keys():
            methods[name] = with_globals(function, replacements)
    if kind.__name__ in ("T5Attention", "MT5Attention"):
        methods["forward"] = without_zero_bias(methods.get("forward", kind.forward))
    if hasattr(kind, "config_class") and kind.forward is not nn.Module.forward:
        methods["forward"] = without_weights(methods.get("forward", kind.forward))
    return methods | METHODS.get(kind.__name__, {})


def has_rope(module: nn.Module) -> bool:
    is_model = hasattr(type(module), "config_class")
    return is_model and "rotary_emb" in module._modules and family_of(module) in ROTARY


def rotary_changes(model: Any, swap: Swap | None) -> Iterator[Change]:
    ropes = Ropes(model)
    rotary = Change(model.rotary_emb, {"forward": ropes.forward_for(model.rotary_emb)})
    swaps = Swaps(model, ropes, swap) if swap else None
    if swaps and swaps.changes_nothing:
        swaps = None
    if swaps:
        methods = {"forward": swaps.rotary_forward(rotary.methods["forward"])}
        rotary = Change(rotary.module, methods | {"state_dict": state_dict}, swaps.parameters, True)
    yield rotary
    rotate = rotating(ropes.home.apply_rotary_pos_emb)
    replacements = REPLACEMENTS | {"apply_rotary_pos_emb": rotate}
    for module in model.modules():
        if module is not rotary.module and family_of(module):
            methods = new_methods(module, replacements)
            if swaps and module in swaps.indices:
                forward = methods.get("forward", type(module).forward)
                methods["forward"] = swaps.attention_forward(module, forward)
            yield Change(module, methods, is_swapped=bool(swaps))


def plan(model: nn.Module, swap: Swap | None = None) -> list[Change]:
    """What `patch` would change. Nothing is changed yet."""
    changes: dict[nn.Module, Change] = {}
    for module in model.modules():
        if has_rope(module):
            changes |= {change.module: change for change in rotary_changes(module, swap)}
        elif module not in changes:
            methods = new_methods(module, REPLACEMENTS) if family_of(module) else {}
            changes[module] = Change(module, methods)
    if any(change.is_swapped for change in changes.values()):
        for module, change in changes.items():
            is_saver = hasattr(type(module), "save_pretrained")
            if is_saver and any(changes[p].is_swapped for p in module.modules() if p in changes):
                change.methods["save_pretrained"] = refuse_to_save
    return [change for change in changes.values() if change.methods]
