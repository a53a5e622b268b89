"""Keeps a cache that was filled under one encoding from being used under another."""

import weakref
from typing import Any, NoReturn

import torch
from torch import Tensor


def refuse_cache() -> NoReturn:
    raise ValueError(
        "this cache was filled under another encoding than the model has now; start a new cache "
        "after posenc.transformers.patch or unpatch changes the encoding"
    )


def holds_tokens(layer: Any) -> bool:
    """A graph cannot branch on a static cache's length."""
    length = layer.get_seq_length()
    return not (isinstance(length, Tensor) and torch.compiler.is_compiling()) and bool(length > 0)


class Label:
    """Replaces `update` on a layer of the cache, since an unpatched model checks nothing."""

    def __init__(self, layer: Any, fingerprint: int) -> None:
        # A cycle would keep the keys in memory until the next collection.
        self.layer = weakref.ref(layer)
        self.fingerprint = fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return Label, (self.layer(), self.fingerprint)

    def __call__(self, *args: Any, posenc_fingerprint: int | None = None, **kwargs: Any) -> Any:
        layer: Any = self.layer()
        if posenc_fingerprint != self.fingerprint:
            if layer is None or holds_tokens(layer):
                refuse_cache()
            del layer.update
        return type(layer).update(layer, *args, **kwargs)


def labelled_update(
    cache: Any, fingerprint: int, k: Tensor, v: Tensor, index: int, *args: Any, **kwargs: Any
) -> Any:
    """`cache.update`, for keys that were made under the encoding with this fingerprint."""
    layers = getattr(cache, "layers", ())
    if index < len(layers) and isinstance(layers[index].update, Label):
        kwargs["posenc_fingerprint"] = fingerprint
    elif index < len(layers) and holds_tokens(layers[index]):
        refuse_cache()
    result = cache.update(k, v, index, *args, **kwargs)
    if index < len(layers) and not isinstance(layers[index].update, Label):
        layers[index].update = Label(layers[index], fingerprint)
    return result
