"""posenc's attention inside ONNX Runtime.

    python -m posenc.onnx google-t5/t5-small t5.onnx

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(posenc.onnx.library_path())
    session = onnxruntime.InferenceSession("t5.onnx", options)

Only exporting needs torch and transformers.
"""

import os
from typing import Any

from posenc.onnx._library import library_path

__all__ = ["export", "library_path"]


def export(model: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> float:
    """Writes a float32 transformers encoder, with any head that it has, for any batch and length.

    The graph takes the model's main input and `attention_mask`. Before the file appears, ONNX
    Runtime runs it on other sizes than it was traced with, and this returns the largest difference
    from the model's outputs. It raises ValueError for a model that it cannot serve, and
    FileExistsError rather than replace a file. The model is not changed.
    """
    from posenc.onnx._export import export_checked

    return export_checked(model, path, overwrite)
