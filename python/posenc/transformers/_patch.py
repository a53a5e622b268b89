"""Sets and removes the methods that make one model use posenc. No class or global is changed."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar

from torch import nn

from posenc import Encoding
from posenc.transformers._attend import Interface
from posenc.transformers._layers import FUNCTIONS, METHODS, without_zero_bias
from posenc.transformers._masks import MASK_BUILDERS, refuse
from posenc.transformers._rebind import names_used, with_globals
from posenc.transformers._rotary import RotaryInterface, Swap, rotate

Model = TypeVar("Model", bound=nn.Module)

# Folders of transformers.models. python/tests compares a model of each with transformers.
ROTARY = """arcee cohere cohere2 ernie4_5 exaone4 gemma gemma2 gemma3 glm glm4 gpt_neox gpt_oss
granite helium llama ministral ministral3 mistral mixtral modernbert olmo olmo2 olmo3 olmoe phi phi3
qwen2 qwen2_moe qwen3 qwen3_moe seed_oss smollm3 stablelm starcoder2""".split()  # noqa: SIM905
OTHERS = """bart bert bloom deberta deberta_v2 dinov2 distilbert electra gpt2 hubert mpnet mpt mt5
roberta sam swin t5 vit wav2vec2 wav2vec2_bert wav2vec2_conformer wavlm whisper
xlm_roberta""".split()  # noqa: SIM905

RECORD = "_posenc_methods"


def family_of(module: nn.Module) -> str | None:
    """The folder of the first of its classes that transformers' models define."""
    paths = (kind.__module__.split(".") for kind in type(module).__mro__)
    return next((path[2] for path in paths if path[:2] == ["transformers", "models"]), None)


def require_known(model: nn.Module) -> None:
    for name, module in model.named_modules():
        kind, family = type(module).__name__, family_of(module)
        is_own = type(module).__module__.startswith("transformers.models.")
        if (family and family not in ROTARY + OTHERS) or ("Attention" in kind and not is_own):
            raise ValueError(f"posenc cannot serve {kind} ({family or name}) exactly")
        if vars(module).get("reorder_and_upcast_attn"):
            raise ValueError(f"posenc cannot serve {kind} with reorder_and_upcast_attn")
    if not any(family_of(module) for module in model.modules()):
        raise ValueError(f"posenc cannot serve {type(model).__name__}: it is not transformers' own")
    if devices := {p.device.type for p in model.parameters()} - {"cpu"}:
        raise ValueError(f"posenc runs on the CPU, but the model is on {devices.pop()}")


def rotary_embedding(interface: RotaryInterface) -> Callable[..., Any]:
    def forward(self: Any, x: Any, position_ids: Any, layer_type: str | None = None) -> Any:
        return interface.embedding(position_ids, layer_type)

    return forward


def without_weights(forward: Callable[..., Any]) -> Callable[..., Any]:
    """transformers would return an empty tuple of attentions without a word."""

    @functools.wraps(forward)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("output_attentions") or self.config.output_attentions:
            refuse("output_attentions")
        return forward(self, *args, **kwargs)

    return wrapped


def new_methods(module: nn.Module, interface: Interface) -> dict[str, Callable[..., Any]]:
    kind = type(module)
    if isinstance(interface, RotaryInterface) and kind.__name__.endswith("RotaryEmbedding"):
        return {"forward": rotary_embedding(interface)}
    replacements = {"ALL_ATTENTION_FUNCTIONS": interface, "apply_rotary_pos_emb": rotate}
    replacements |= {**MASK_BUILDERS, **FUNCTIONS}
    methods: dict[str, Callable[..., Any]] = {}
    for name in ("forward", "_create_attention_masks"):
        function = inspect.getattr_static(kind, name, None)
        if isinstance(function, FunctionType) and names_used(function) & replacements.keys():
            methods[name] = with_globals(function, replacements)
    if kind.__name__ in ("T5Attention", "MT5Attention"):
        methods["forward"] = without_zero_bias(methods["forward"])
    if hasattr(module, "config_class") and kind.forward is not nn.Module.forward:
        methods["forward"] = without_weights(methods.get("forward", kind.forward))
    return methods | METHODS.get(kind.__name__, {})


def plan(module: nn.Module, swap: Swap | None, interface: Interface) -> Iterator[tuple[Any, ...]]:
    """Each module that changes, with its new methods and its interface."""
    if (family := family_of(module)) in ROTARY and hasattr(module, "rotary_emb"):
        interface = RotaryInterface(module.config, swap)
    if family and (methods := new_methods(module, interface)):
        yield module, methods, interface
    for child in module.children():
        yield from plan(child, swap, interface)


def patch(model: Model, encoding: Encoding | Swap | None = None) -> Model:
    """Makes this one model use posenc, in place, and returns it.

    In a model with RoPE, `encoding` takes the place of each layer's. It may be a function of that
    Rope: `lambda rope: rope.with_scaling(posenc.scaling.Yarn(4, 2048))`.

    Raises ValueError, and changes nothing, if posenc cannot give the same results.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"a model is needed, not {type(model).__name__}")
    require_known(model)
    swap = (lambda _: encoding) if isinstance(encoding, Encoding) else encoding
    changes = list(plan(model, swap, Interface()))
    if swap and not any(isinstance(interface, RotaryInterface) for *_, interface in changes):
        raise ValueError(f"{type(model).__name__} has no RoPE for another encoding to replace")
    for module, methods, _ in changes:
        if taken := methods.keys() & vars(module).keys() - set(vars(module).get(RECORD, ())):
            raise ValueError(f"something else has replaced {type(module).__name__}.{taken.pop()}")
    unpatch(model)
    for module, methods, _ in changes:
        vars(module).update({name: MethodType(new, module) for name, new in methods.items()})
        vars(module)[RECORD] = tuple(methods)
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, and returns the model. It leaves one that is not patched as it is."""
    for module in model.modules():
        for name in vars(module).pop(RECORD, ()):
            del vars(module)[name]
    return model
