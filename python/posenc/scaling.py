"""Changes to RoPE's frequencies: `Rope(128, Pairing.halves, scaling=scaling.Yarn(4, 2048))`."""

from collections.abc import Sequence
from dataclasses import dataclass

from posenc._descriptions import Settings


class Scaling(Settings):
    """The base of the scalings."""


@dataclass(frozen=True)
class Linear(Scaling):
    """Divides every frequency."""

    factor: float


@dataclass(frozen=True)
class Ntk(Scaling):
    """Raises the base."""

    factor: float


@dataclass(frozen=True)
class DynamicNtk(Scaling):
    """Raises the base with the tokens in use: the largest position plus 1."""

    factor: float
    trained_length: int
    tokens: int


@dataclass(frozen=True)
class Yarn(Scaling):
    """Divides the slow frequencies, keeps the fast ones, and raises the amplitude."""

    factor: float
    trained_length: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    mscale: float = 0.0
    mscale_all_dim: float = 0.0
    attention_factor: float | None = None


@dataclass(frozen=True)
class Llama3(Scaling):
    """Divides the slow frequencies, and keeps the fast ones."""

    factor: float
    trained_length: int
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0


@dataclass(frozen=True)
class LongRope(Scaling):
    """Divides each frequency by a factor of its own."""

    factor: float
    trained_length: int
    tokens: int
    short_factor: Sequence[float]
    long_factor: Sequence[float]
    attention_factor: float | None = None


@dataclass(frozen=True)
class Proportional(Scaling):
    """Rotates only the fastest pairs."""

    fraction: float
    factor: float = 1.0


@dataclass(frozen=True)
class Power(Scaling):
    """Lowers the slow frequencies."""

    exponent: float = 0.5


@dataclass(frozen=True)
class Truncated(Scaling):
    """Stops the slowest pairs, and gives the next ones one frequency."""

    trained_length: int


@dataclass(frozen=True)
class Frequencies(Scaling):
    """Each pair's radians per position, as given. The fields are those of the C++ struct."""

    values: Sequence[float]
    amplitude: float = 1.0
    depends_on_length: bool = False
    max_tokens: int | None = None
    min_tokens: int = 0
