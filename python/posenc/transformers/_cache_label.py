"""Keeps a transformers cache that was filled under one encoding from being used under another."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


def refuse_cache() -> NoReturn:
    raise ValueError(
        "this cache was filled under another encoding than the model has now; start a new cache "
        "after posenc.transformers.patch or unpatch changes the encoding"
    )


class Label:
    """Replaces `update` on a layer of the cache, since an unpatched model checks nothing."""

    def __init__(self, layer: Any, fingerprint: int) -> None:
        # A cycle would keep the keys in memory until the next collection.
        self.layer = weakref.ref(layer)
        self.fingerprint = fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return Label, (self.layer(), self.fingerprint)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        layer = self.layer()
        if layer is None or layer.get_seq_length():
            refuse_cache()
        del layer.update
        return layer.update(*args, **kwargs)


@contextmanager
def labelled(cache: Any, index: int, fingerprint: int) -> Iterator[int]:
    """Lets one layer add keys under this encoding, and yields how many tokens came before."""
    layers = getattr(cache, "layers", ())
    seen = 0
    if index < len(layers):
        label, seen = vars(layers[index]).get("update"), int(layers[index].get_seq_length())
        if seen and getattr(label, "fingerprint", None) != fingerprint:
            refuse_cache()
        vars(layers[index]).pop("update", None)
    try:
        yield seen
    finally:
        if index < len(layers):
            layers[index].update = Label(layers[index], fingerprint)
