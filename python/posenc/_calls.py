"""Runs a kernel directly, unless torch must trace or differentiate the call."""

from posenc._arrays import Array, is_tensor, is_traced, wants_gradient
from posenc._encoding import Encoding
from posenc._kernels import KERNELS, works_in_double
from posenc._natives import native_encoding
from posenc._options import Options


def run(kernel: str, encoding: Encoding, given: Options, learns: bool = True) -> list[Array]:
    """Without `learns`, the result does not depend on the encoding's learned tables."""
    tables = encoding._arrays()
    if not learns:
        tables = {name: x.detach() if is_tensor(x) else x for name, x in tables.items()}
    values = [*given.values(), *tables.values()]
    if wants_gradient(*values) or (is_traced(*values) and any(map(is_tensor, values))):
        if not is_tensor(values[0]):
            raise ValueError("torch traces or differentiates this call, so it takes only tensors")
        from posenc._torch import operators

        return operators.run(kernel, encoding._description, given | tables)
    double = works_in_double(given)
    # A copy of a tensor could be stale, since a change through `.data` leaves no trace.
    if any(
        "fixed" in name and is_tensor(x) and x.itemsize == 4 + 4 * double
        for name, x in tables.items()
    ):
        native = native_encoding(encoding._description, double, tables.values(), borrows=True)
    else:
        native = encoding._native(double, tables)
    return KERNELS[kernel](native, given)
