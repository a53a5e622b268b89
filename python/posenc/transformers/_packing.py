"""Between a batch and one row that holds its rows end to end. Token-major tensors need no copy."""

from torch import Tensor


def as_one_row(x: Tensor) -> Tensor:
    return x if x.shape[0] == 1 else x.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2)


def as_rows(x: Tensor, batch: int) -> Tensor:
    return x if batch == 1 else x[0].transpose(0, 1).unflatten(0, (batch, -1)).transpose(1, 2)
