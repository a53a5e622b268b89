"""Reads and writes tensors as .npy and safetensors files."""

import contextlib
import importlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from posenc._arrays import Array
from posenc.check_rope._floats import BFLOAT16, FLOAT32, HALF, FloatType

SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "V2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


class Tensor(NamedTuple):
    source: str
    values: Array
    stored_as: FloatType


def safetensors_module(name: str = "safetensors") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError("safetensors files need: pip install 'posenc[safetensors]'") from error


def read_safetensors(path: Path, name: str | None, role: str) -> Array:
    library = safetensors_module()
    try:
        # The library's NumPy loader has no bfloat16, so this takes the bytes.
        tensors = dict(library.deserialize(path.read_bytes()))
    except library.SafetensorError as error:
        raise ValueError(f"not a valid safetensors file: {error}") from error
    name = name or (next(iter(tensors)) if len(tensors) == 1 else role)
    if name not in tensors:
        names = ", ".join(sorted(tensors)[:20]) or "nothing"
        raise ValueError(f"no tensor is named {name}. Pass FILE:NAME, with one of: {names}")
    tensor = tensors[name]
    if tensor["dtype"] not in SAFETENSORS_TYPES:
        raise ValueError(f"the type {tensor['dtype']} is not supported")
    values = np.frombuffer(tensor["data"], SAFETENSORS_TYPES[tensor["dtype"]])
    return values.reshape(tensor["shape"])


def read_npy(path: Path) -> Array:
    with path.open("rb") as stream:
        try:
            values = np.lib.format.read_array(stream, allow_pickle=False)
        except (ValueError, SyntaxError, TokenError) as error:
            raise ValueError(f"not a valid .npy file of numbers: {error}") from error
        if stream.read(1):
            raise ValueError("more data follows the array. Save each array in a file of its own")
    return values


@contextlib.contextmanager
def errors_naming(source: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"{source}: {error.strerror or error}") from error
    except (ValueError, MemoryError) as error:
        raise ValueError(f"{source}: {error or 'too large for memory'}") from error


def read_array(source: str, role: str) -> Array:
    """`source` is FILE or FILE:NAME. Among several tensors, the name defaults to `role`."""
    file, _, name = source.rpartition(":")
    if not file.lower().endswith(".safetensors"):
        file, name = source, ""
    path = Path(file)
    if path.suffix.lower() == ".safetensors":
        return read_safetensors(path, name, role)
    return read_npy(path)


def read_tensor(source: str, role: str, bits: str | None) -> Tensor:
    """`bits` names the type that 16-bit integers stand for."""
    with errors_naming(source):
        values = read_array(source, role)
        kind, size = values.dtype.kind, values.dtype.itemsize
        if kind in "iu" and size == 2 and bits is None:
            raise ValueError("it holds 16-bit integers. Pass --bits bfloat16 or --bits float16")
        if values.size == 0:
            raise ValueError(f"the tensor is empty, with shape {values.shape}")
        if kind in "iu" and size == 2:
            values = values.astype("<u2").view("<f2" if bits == HALF.name else "V2")
        # NumPy has no bfloat16, and saves the one of ml_dtypes as two opaque bytes.
        if values.dtype == np.dtype("V2"):
            widened = values.view("<u2").astype(np.uint32) << 16
            return Tensor(source, widened.view(np.float32), BFLOAT16)
        if values.dtype.kind != "f":
            raise ValueError(f"it holds {values.dtype}, not floating-point numbers")
        widened = values.astype(np.float32 if size <= 4 else np.float64, copy=False)
        return Tensor(source, widened, HALF if size == 2 else FLOAT32)


def read_positions(source: str) -> Array:
    with errors_naming(source):
        values = read_array(source, "positions")
        if values.dtype.kind not in "iuf" or (values.dtype.kind, values.itemsize) == ("f", 2):
            raise ValueError(f"positions must be integers, float32 or float64, not {values.dtype}")
        positions = np.atleast_1d(values).astype(np.float64)
        if positions.size == 0 or not (abs(positions) < 2**32).all():
            raise ValueError("there must be positions, all finite and smaller than 2^32")
        return positions


def write_tensors(path: Path, tensors: dict[str, Array]) -> None:
    """Makes a new safetensors file, or a new folder of .npy files. A failure leaves neither."""
    with errors_naming(path), contextlib.ExitStack() as on_failure:
        if path.suffix.lower() == ".safetensors":
            data = safetensors_module("safetensors.numpy").save(tensors)
            with path.open("xb") as stream:
                on_failure.callback(path.unlink)
                stream.write(data)
        else:
            path.mkdir()
            on_failure.callback(shutil.rmtree, path)
            for name, values in tensors.items():
                np.save(path / f"{name}.npy", values)
        on_failure.pop_all()
