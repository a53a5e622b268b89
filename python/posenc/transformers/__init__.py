"""Runs a loaded transformers model on posenc's encodings and kernels.

posenc.transformers.patch(model)
posenc.transformers.patch(model, lambda rope: posenc.ReRope(rope, 1024))
posenc.transformers.unpatch(model)
"""

from posenc.transformers._patch import patch, unpatch

__all__ = ["patch", "unpatch"]
