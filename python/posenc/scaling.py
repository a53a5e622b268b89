"""Changes to RoPE's frequencies: `Rope(128, Pairing.halves, scaling=scaling.Yarn(4, 2048))`."""

from posenc._core import (
    DynamicNtk,
    Linear,
    Llama3,
    LongRope,
    Ntk,
    Power,
    Proportional,
    Scaling,
    Truncated,
    Yarn,
)

# fmt: off
__all__ = ["DynamicNtk", "Linear", "Llama3", "LongRope", "Ntk", "Power", "Proportional", "Scaling",
           "Truncated", "Yarn"]
# fmt: on
