"""The built-in encodings. docs/choosing.md and docs/encoders.md give their formulas."""
