"""Tries an installed wheel with NumPy alone: runs the manual's first example, and checks it."""

from pathlib import Path
from typing import Any

import numpy as np
import posenc

manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
example: dict[str, Any] = {}
exec(manual.split("```python\n")[1].split("```")[0], example)
q, k, v = example["q"], example["k"], example["v"]

tokens = np.arange(q.shape[2])
distances = tokens[:, None] - tokens
slopes = 0.5 ** np.arange(1, 9)[:, None, None]
scores = np.where(distances >= 0, q @ k.swapaxes(2, 3) / 8 - slopes * distances, -np.inf)
weights = np.exp(scores - scores.max(3, keepdims=True))
np.testing.assert_allclose(example["out"], weights / weights.sum(3, keepdims=True) @ v, atol=1e-4)

# The example's cache rounds its keys and values to 8 bits.
unrounded = posenc.attention(q[:, :, -1:], k, v, example["rope"], mask=posenc.Mask.sliding(512))
np.testing.assert_allclose(example["last"], unrounded, atol=0.1)
print(f"posenc {posenc.__version__} is right on {posenc.active_instruction_set()}")
