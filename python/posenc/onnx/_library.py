"""Finds the operator library."""

import os
import sysconfig
from pathlib import Path


def library_path() -> str:
    """The file that POSENC_ONNXRUNTIME_LIBRARY names, or else this environment's own."""
    installed = Path(sysconfig.get_path("data"), "lib", "libposenc_onnxruntime.so")
    path = Path(os.environ.get("POSENC_ONNXRUNTIME_LIBRARY") or installed)
    if not path.is_file():
        raise FileNotFoundError(
            f"there is no operator library at {path}; run scripts/onnx-runtime in posenc's source"
        )
    return str(path.absolute())
