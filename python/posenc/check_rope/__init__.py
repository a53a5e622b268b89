"""Checks another engine's RoPE against a model's config. See docs/checking-rope.md."""

from posenc.check_rope._command import main

__all__ = ["main"]
