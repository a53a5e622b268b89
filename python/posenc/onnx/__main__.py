"""Exports a transformers encoder to ONNX with posenc's attention in it, and checks the result."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from posenc.onnx import export, library_path


def main(given: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m posenc.onnx", description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("output", type=Path, help="the .onnx file to write")
    parser.add_argument("--head", action="store_true", help="keep a classifier or other head")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    arguments = parser.parse_args(given)
    try:
        from posenc.onnx._export import require_writable
        from posenc.onnx._families import load

        # It warns of each operator of torchvision's that it goes without.
        logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
        # These two come before any download.
        library_path()
        require_writable(arguments.output, arguments.overwrite)
        model = load(arguments.model, arguments.head)
        difference = export(model, arguments.output, overwrite=arguments.overwrite)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} is missing; install posenc with its extra, [onnx]")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {arguments.output}, whose outputs are within {difference:.1e} of the model's")


if __name__ == "__main__":
    main()
