"""Runs a shadow of the model with and without the patch, and compares each attention layer.

Stacks of text or speech layers run whole, so that their masks, positions and caches are compared
too. Other layers run alone, since their models take only large inputs.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
import transformers
from torch import Tensor, nn

from posenc.transformers._attend import REACHED
from posenc.transformers._classes import PREFIX, Change, undo, unpatched_class
from posenc.transformers._modules import (
    CROSS_ATTENTION,
    SPEECH,
    attention_layers,
    family_of,
    is_model,
    is_speech_encoder,
    own_class,
    own_name,
)
from posenc.transformers._plan import plan
from posenc.transformers._shadow import Shadows, isolated, noise

SHORT = 8
LONG = 300  # Well past the 128 tokens at which the usual tables of distances end or coarsen.
TOLERANCE = 1e-3  # Of a layer's largest output.

Run = Callable[[Any], object]


class Output(NamedTuple):
    layer: str
    values: Tensor
    has_reached_posenc: bool


def parameters_of(module: nn.Module) -> list[str]:
    kind = own_class(module)
    return list(inspect.signature(kind.forward).parameters) if kind else []


def is_stack(module: nn.Module) -> bool:
    if family_of(module) in SPEECH:
        return is_speech_encoder(module)
    return is_model(module) and "input_ids" in parameters_of(module)


def parts_to_run(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The innermost stacks, and the attention layers outside them."""
    layers = attention_layers(model)
    stacks = [(name, part) for name, part in model.named_modules() if is_stack(part)]
    for name, stack in reversed(stacks):
        inside = set(stack.modules())
        if inside & {*layers.values()} and not any(s in inside - {stack} for _, s in stacks):
            layers = {key: layer for key, layer in layers.items() if layer not in inside}
            yield name, stack
    yield from {settings_of(layer): (name, layer) for name, layer in layers.items()}.values()


def setting(value: Any) -> Any:
    """Activations hold a partial or a bound method, which is another object in each layer."""
    if isinstance(value, int | float | str | tuple | list | functools.partial):
        return value
    return id(value.__func__ if inspect.ismethod(value) else value)


def settings_of(block: nn.Module) -> str:
    """All that can make the shadows of two layers compute different things."""
    found: list[Any] = []
    for part in block.modules():
        found += [
            unpatched_class(part),
            *part._forward_hooks.values(),
            *part._forward_pre_hooks.values(),
        ]
        found += [buffer.tolist() for buffer in part.buffers(recurse=False)]
        found += [weights.shape for weights in part.parameters(recurse=False)]
        found += [
            (key, setting(value))
            for key, value in vars(part).items()
            if not key.startswith(("layer_idx", PREFIX)) and not isinstance(value, dict | set)
        ]
    return repr(found)


def drop_repeated_layers(stack: nn.Module) -> None:
    """Keeps the layers up to the last one that is unlike those before it."""
    for layers in [part for part in stack.modules() if isinstance(part, nn.ModuleList)]:
        if len(layers) > 1 and attention_layers(layers[0]):
            settings = [settings_of(layer) for layer in layers]
            del layers[max(map(settings.index, settings)) + 1 :]


def stack_inputs(stack: Any, batch: int, tokens: int) -> dict[str, Any]:
    width = stack.config.hidden_size
    if family_of(stack) in SPEECH:
        return {"hidden_states": noise("speech", batch, tokens, width)}
    choices = min(stack.config.vocab_size - 1, LONG)
    ids = torch.arange(batch * tokens).view(batch, tokens) % choices
    # transformers warns of a padding token that comes without a mask.
    if (padding := getattr(stack.config, "pad_token_id", None)) is not None:
        ids[ids == padding] = choices
    inputs = {"input_ids": ids}
    if any(name.endswith(CROSS_ATTENTION) for name, _ in stack.named_modules()):
        inputs["encoder_hidden_states"] = noise("encoder", batch, SHORT + 3, width)
    return inputs


def run_plain(stack: Any) -> None:
    stack(**stack_inputs(stack, 1, min(SHORT, longest_input(stack))))


def run_padded_and_long(stack: Any) -> None:
    """The lengths only grow, because transformers' dynamic RoPE remembers the longest."""
    tokens, names = min(SHORT, longest_input(stack)), parameters_of(stack)
    inputs = stack_inputs(stack, 2, tokens)
    real = torch.ones(2, SHORT + 3, dtype=torch.bool if family_of(stack) in SPEECH else torch.long)
    real[0, 1] = real[1, tokens - 1] = 0
    if "encoder_hidden_states" in inputs and "encoder_attention_mask" in names:
        inputs["encoder_attention_mask"] = real
    cache = next((name for name in ("cache", "past_key_values") if name in names), "")
    if cache and getattr(stack, "is_decoder", True):
        inputs["use_cache"] = True
    out = stack(**inputs, attention_mask=real[:, :tokens])
    parts = out.values() if isinstance(out, dict) else out if isinstance(out, tuple) else ()
    if filled := [part for part in parts if isinstance(part, transformers.Cache)]:
        step = {"input_ids": inputs["input_ids"][:, :1], cache: filled[0]}
        stack(**inputs | step, attention_mask=real[:, : tokens + 1])
    stack(**stack_inputs(stack, 1, longest_input(stack)))


def longest_input(stack: Any) -> int:
    if hasattr(stack, "rotary_emb"):
        return LONG
    names = ("max_position_embeddings", "max_target_positions", "max_seq_len")
    # RoBERTa's positions start at 2.
    return min(LONG, *(getattr(stack.config, name, LONG + 2) - 2 for name in names))


def run_alone(layer: Any) -> None:
    width = next(part.in_features for part in layer.modules() if hasattr(part, "in_features"))
    name = own_name(layer)
    if name == "SamAttention":
        layer(*noise(name, 3, 1, 1, SHORT, width))
    elif name.startswith("SamVision"):
        layer(noise(name, 1, 9, 11, width))
    elif name == "SwinAttention" and hasattr(layer, "relative_position_bias"):
        area = layer.relative_position_bias.window_area
        layer(noise(name, 2, area, width), noise("shift", 2, area, area))
    elif name == "ParakeetEncoderAttention":
        layer(noise(name, 1, LONG, width), noise("positions", 1, 2 * LONG - 1, width))
    elif "Cross" in name or getattr(layer, "is_cross_attention", False):
        layer(noise(name, 1, SHORT, width), encoder_hidden_states=noise("encoder", 1, LONG, width))
    else:
        layer(noise(name, 1, LONG, width))


def outputs_of(twin: nn.Module, name: str, run: Run) -> list[Output]:
    """Every layer gets noise for its input, so that errors neither build up nor fade."""
    outputs: list[Output] = []
    fresh = functools.cache(functools.partial(noise, "input"))

    def before(_: nn.Module, args: Any, kwargs: Any) -> Any:
        REACHED.set(False)
        if args:
            return (fresh(*args[0].shape), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": fresh(*kwargs["hidden_states"].shape)}

    def after(path: str, _: nn.Module, __: Any, out: Any) -> None:
        values = out[0] if isinstance(out, tuple) else out
        outputs.append(Output(path, values.clone(), REACHED.get()))

    hooks = []
    for path, layer in attention_layers(twin).items():
        label = f"{type(layer).__name__} ({'.'.join(filter(None, (name, path)))})"
        hooks.append(layer.register_forward_pre_hook(before, with_kwargs=True))
        hooks.append(layer.register_forward_hook(functools.partial(after, label)))
    try:
        run(twin)
    finally:
        for hook in hooks:
            hook.remove()
    return outputs


def fail(what: str, why: str, cause: Exception | None = None) -> NoReturn:
    version = transformers.__version__
    raise ValueError(f"posenc cannot serve {what} under transformers {version}: {why}") from cause


def compare(twin: nn.Module, name: str, changes: list[Change], run: Run) -> None:
    kind = type(twin).__name__
    try:
        expected = outputs_of(twin, name, run)
    except Exception as error:
        fail(kind, f"it does not run by itself on a small probe ({error!r})", error)
    for change in changes:
        change.apply()
    try:
        got = outputs_of(twin, name, run)
    except Exception as error:
        fail(kind, f"once patched, it fails on a small probe ({error!r})", error)
    for change in changes:
        undo(change.module)
    routes = [[(out.layer, out.values.shape) for out in outs] for outs in (got, expected)]
    if not got or routes[0] != routes[1]:
        fail(kind, "a small probe does not pass through its attention layers")
    for ours, own in zip(got, expected, strict=True):
        if not ours.has_reached_posenc:
            fail(ours.layer, "once patched, it never calls posenc")
        share = float((ours.values - own.values).abs().max() / own.values.abs().max())
        if not share <= TOLERANCE:
            fail(ours.layer, f"on a small probe, its own output and posenc's differ by {share:.1%}")


def takes_usual_inputs(stack: nn.Module) -> bool:
    try:
        inputs = stack_inputs(stack, 1, 1) | {"attention_mask": None}
        inspect.signature(type(stack).forward).bind(stack, **inputs)
    except TypeError:
        return False
    return True


@isolated
def prove(model: nn.Module, is_swapped: bool) -> None:
    """Raises ValueError unless every attention layer would call posenc, and give what it does.

    A swap is tried with one that computes what the model's own RoPE does.
    """
    parts, shadows = list(parts_to_run(model)), Shadows()
    if not parts:
        fail(type(model).__name__, "it has no attention layer, so it would never call posenc")
    for name, part in parts:
        twin = shadows.of(part)
        if not is_stack(twin):
            compare(twin, name, plan(twin), run_alone)
            continue
        if not takes_usual_inputs(twin):  # Then only what the subclass inherits can be run.
            twin.__class__ = own_class(twin)
        vars(twin).pop("forward", None)  # accelerate leaves its autocast here.
        changes = plan(twin, (lambda rope: rope) if is_swapped else None, is_probe=True)
        compare(twin, name, changes, run_plain)
        drop_repeated_layers(twin)
        compare(twin, name, changes, run_padded_and_long)
