"""For torch.func under torch.compile. Only that imports this file, since it loads the compiler."""

from typing import Any

import torch

from posenc._torch.operators import Transformed


@torch.compiler.allow_in_graph
def transformed(*arguments: Any) -> Any:
    """The compiler's front end cannot trace the backward formulas, but its back end can."""
    return Transformed.apply(*arguments)
