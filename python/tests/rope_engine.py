"""An engine's RoPE in NumPy, written from the papers' formulas, with a setting for each mistake."""

from dataclasses import dataclass

import numpy as np


def rounded(x, kind):
    if kind != "bfloat16":
        with np.errstate(over="ignore"):
            return np.asarray(x).astype(kind).astype(np.float64)
    bits = np.asarray(x, np.float32).view(np.uint32)
    bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return bits.view(np.float32).astype(np.float64)


def linear(factor):
    return lambda plain, base: plain / factor


def ntk(factor):
    return lambda plain, base: plain / factor ** np.linspace(0, 1, len(plain))


def divided(divisors):
    return lambda plain, base: plain / np.resize(divisors, len(plain))


def llama3(factor, length):
    def scale(plain, base):
        kept = np.clip((length * plain / (2 * np.pi) - 1) / 3, 0, 1)
        return plain * (kept + (1 - kept) / factor)

    return scale


def yarn(factor, length, fast=32):
    def scale(plain, base):
        first, last = len(plain) * np.log(length / (2 * np.pi * np.array([fast, 1]))) / np.log(base)
        first, last = np.floor(first), np.ceil(last)
        slowed = np.clip((np.arange(len(plain)) - first) / (last - first), 0, 1)
        return plain * (1 - slowed + slowed / factor)

    return scale


@dataclass(frozen=True)
class Engine:
    dim: int
    width: int
    base: float
    adjacent: bool = False
    at_end: bool = False
    scaling: object = None
    amplitude: float = 1
    offset: int = 0
    position_type: str = "float32"
    frequency_type: str = "float32"
    angle_type: str = "float32"
    table_type: str | None = None

    def rotate(self, x, positions, kind="float32"):
        """Rotates [..., tokens, dim], with the tables and every product rounded to `kind`."""
        frequencies = self.base ** -(np.arange(0, self.width, 2) / self.width)
        if self.scaling:
            frequencies = self.scaling(frequencies, self.base)
        positions = rounded(positions + self.offset, self.position_type)[..., None]
        angles = rounded(positions * rounded(frequencies, self.frequency_type), self.angle_type)
        with np.errstate(invalid="ignore"):
            waves = self.amplitude * np.cos(angles), self.amplitude * np.sin(angles)
        cos, sin = (rounded(wave, self.table_type or kind) for wave in waves)
        channels = np.arange(self.width) + self.at_end * (self.dim - self.width)
        first, second = channels.reshape(-1, 2).T if self.adjacent else channels.reshape(2, -1)
        out, a, b = x.copy(), x[..., first], x[..., second]
        out[..., first] = rounded(a * cos, kind) - rounded(b * sin, kind)
        out[..., second] = rounded(b * cos, kind) + rounded(a * sin, kind)
        return rounded(out, kind)


def config(model_type, dim, length, **keys):
    sizes = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 6}
    sizes |= {"hidden_size": 4 * dim, "max_position_embeddings": length}
    return {"model_type": model_type, **sizes, **keys}


def block(kind, length, **keys):
    return {"rope_type": kind, "original_max_position_embeddings": length, **keys}


SHORT_FACTORS = np.linspace(1, 2, 24).round(3).tolist()
LONG_FACTORS = np.geomspace(1.05, 60, 24).round(3).tolist()
GEMMA3 = config(
    "gemma3_text",
    64,
    131072,
    head_dim=64,
    rope_theta=1e6,
    rope_local_base_freq=1e4,
    rope_scaling={"rope_type": "linear", "factor": 8.0},
)

# Each family has its config, its layer, and the engine that is right for long sequences.
FAMILIES = {
    "llama3": (
        config(
            "llama",
            64,
            131072,
            rope_theta=5e5,
            rope_scaling=block("llama3", 8192, factor=8.0, low_freq_factor=1, high_freq_factor=4),
        ),
        0,
        Engine(64, 64, 5e5, scaling=llama3(8, 8192)),
    ),
    "qwen_yarn": (
        config("qwen2", 64, 131072, rope_theta=1e6, rope_scaling=block("yarn", 32768, factor=4.0)),
        0,
        Engine(64, 64, 1e6, scaling=yarn(4, 32768), amplitude=1 + 0.1 * np.log(4)),
    ),
    "phi3": (
        config(
            "phi3",
            48,
            131072,
            original_max_position_embeddings=4096,
            rope_scaling=block(
                "longrope", 4096, short_factor=SHORT_FACTORS, long_factor=LONG_FACTORS
            ),
        ),
        0,
        Engine(48, 48, 1e4, scaling=divided(LONG_FACTORS), amplitude=(17 / 12) ** 0.5),
    ),
    "gpt_neox": (
        config("gpt_neox", 96, 2048, rotary_pct=0.25, num_key_value_heads=4),
        0,
        Engine(96, 24, 1e4),
    ),
    "cohere": (config("cohere", 64, 8192, rope_theta=8e6), 0, Engine(64, 64, 8e6, adjacent=True)),
    "gemma3_local": (GEMMA3, 0, Engine(64, 64, 1e4)),
    "gemma3_global": (GEMMA3, 5, Engine(64, 64, 1e6, scaling=linear(8))),
    "deepseek": (
        config(
            "deepseek_v3",
            96,
            163840,
            num_key_value_heads=4,
            qk_nope_head_dim=64,
            qk_rope_head_dim=32,
            rope_scaling=block("yarn", 4096, factor=40.0, mscale=1.0, mscale_all_dim=1.0),
        ),
        0,
        Engine(96, 32, 1e4, adjacent=True, at_end=True, scaling=yarn(40, 4096)),
    ),
}
