"""Sessions with the operator library. Importing this skips a test file if anything is missing."""

import posenc.onnx
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
try:
    LIBRARY = posenc.onnx.library_path()
except FileNotFoundError as error:
    pytest.skip(str(error), allow_module_level=True)


def session_of(model, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.register_custom_ops_library(LIBRARY)
    return onnxruntime.InferenceSession(model, options)
