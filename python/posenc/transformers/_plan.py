"""Which mixins each module of a model gets."""

from collections.abc import Iterator

from torch import nn
from transformers import GenerationMixin

from posenc.transformers._attend import SkippingPadding
from posenc.transformers._classes import Change, unpatched_class
from posenc.transformers._layers import MIXINS
from posenc.transformers._modules import (
    CROSS_ATTENTION,
    ROTARY,
    attention_layers,
    family_of,
    is_model,
    is_speech_encoder,
    own_class,
)
from posenc.transformers._routing import Generating, Routed, RoutedStack
from posenc.transformers._saving import Saving
from posenc.transformers._swap import Swap, swap_changes


def has_rope(module: nn.Module) -> bool:
    return is_model(module) and "rotary_emb" in module._modules and family_of(module) in ROTARY


def has_own_attention(module: nn.Module, layers: set[nn.Module]) -> bool:
    """Whether it has an attention layer that is not within another model."""
    parts = [part for part in module.children() if not is_model(part)]
    return any(part in layers or has_own_attention(part, layers) for part in parts)


def mixins_of(module: nn.Module, layers: set[nn.Module]) -> Iterator[type]:
    kind = unpatched_class(module)
    if kind is own_class(module) and kind.__name__ in MIXINS:  # A subclass may do anything.
        yield MIXINS[kind.__name__]
    if "config" in vars(module) and (module in layers or is_speech_encoder(module)):
        yield Routed
    elif is_model(module) and family_of(module) and has_own_attention(module, layers):
        yield RoutedStack
    if isinstance(module, GenerationMixin) and family_of(module):
        yield Generating


def plan(
    model: nn.Module,
    swap: Swap | None = None,
    *,
    skip_padding: bool = False,
    is_probe: bool = False,
) -> list[Change]:
    """What `patch` would change. Nothing is changed yet."""
    changes = {module: Change(module) for module in model.modules()}
    swapped = set()
    for stack in filter(has_rope, changes) if swap else ():
        for change in swap_changes(stack, swap, is_probe):  # type: ignore[arg-type]
            changes[change.module] = change
            swapped.add(stack)
    layers = attention_layers(model)
    attending = set(layers.values())
    for module, change in changes.items():
        change.mixins += mixins_of(module, attending)
        if is_model(module) and swapped.intersection(module.modules()):
            change.mixins.append(Saving)
    for name, layer in layers.items() if skip_padding else ():
        if not any(part in CROSS_ATTENTION for part in name.split(".")):
            changes[layer].mixins.append(SkippingPadding)
    return [change for change in changes.values() if change.mixins]
