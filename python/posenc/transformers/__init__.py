"""Runs a loaded transformers model on posenc's encodings and kernels.

posenc.transformers.patch(model)
posenc.transformers.patch(model, lambda rope: posenc.ReRope(rope, 1024))
model.generate(ids, cache=posenc.transformers.KvCache("int8"))
posenc.transformers.unpatch(model)
"""

from posenc.transformers._cache import KvCache
from posenc.transformers._loading import from_pretrained
from posenc.transformers._patch import patch, unpatch

__all__ = ["KvCache", "from_pretrained", "patch", "unpatch"]
