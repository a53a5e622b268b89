"""The command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posenc import Config, read_config
from posenc.check_rope._files import read_positions, read_tensor, write_tensors
from posenc.check_rope._layouts import Request, readings
from posenc.check_rope._model import Model, choose_layer
from posenc.check_rope._vectors import vectors_for
from posenc.check_rope._verdict import judge

DESCRIPTION = """\
Checks an engine's RoPE against a model's config.json, from queries or keys that it
dumped before and after rotating. Dump them with no norm or scale in between.

A tensor is FILE.npy, FILE.safetensors or FILE.safetensors:NAME, in float64, float32,
float16 or bfloat16. Among several, NAME defaults to before, after or positions.
"""

EPILOG = """\
exit status:
  0  right: every value is within rounding, and the dump rules out the known mistakes
  1  wrong: the report names the mistake and its value, or says "unexplained"
  2  bad input
  3  inconclusive: the report says what the dump cannot rule out, and what would

known mistakes:
  pairing    halves for adjacent pairs, or the reverse
  width      another number of channels rotates, or none
  place      the other end of the head rotates
  base       another base
  scaling    missing, another kind or factor, or the frequencies for another length
  amplitude  another factor on the rotated channels, or one on all channels
  offset     a constant added to the positions
  precision  positions, frequencies or angles in float16 or bfloat16, or cos and sin
             in a type narrower than the tensors'
  direction  the angles have the other sign
  layer      the RoPE of another kind of layer
  axes       M-RoPE's pairs follow the wrong axes

what counts as rounding:
  A pair may be off by 1.6% of its length in bfloat16, 0.2% in float16 and 2e-6 otherwise.
  That covers tables and products in the tensors' own type, as transformers has them.
  The outputs' values tell the type, so widening a dump changes nothing. An angle may
  also have float32's error, up to the model's length or 262144, whichever is more.

what counts as proof:
  The dump must contradict each known mistake that the model's lengths can show, down
  to a base 10% off, an amplitude 5% off and an offset of 1. That usually takes an odd
  position past 2048, as float16 holds the smaller ones exactly.
"""


def layout(text: str) -> str:
    if "d" not in text or len(set(text)) < len(text) or not set(text) <= set("bhtd"):
        raise argparse.ArgumentTypeError(f"{text} must have d, and may have b, h and t, each once")
    return text


def position(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**32:
        raise argparse.ArgumentTypeError(f"{text} must be from 0 to 2^32 - 1")
    return value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "posenc-check-rope",
        "%(prog)s CONFIG BEFORE AFTER [options]\n"
        "       %(prog)s CONFIG --write-vectors PATH [options]",
        DESCRIPTION,
        EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a config.json, or its folder")
    add("before", metavar="BEFORE", nargs="?", help="the queries or keys before RoPE")
    add("after", metavar="AFTER", nargs="?", help="the same after it")
    add(
        "--write-vectors",
        metavar="PATH",
        type=Path,
        help="write before and after as [1, kv_heads, tokens, dim], and their positions, to a new "
        "folder of .npy files or a new .safetensors file. Rotate a set in one call. If the "
        "frequencies depend on the length, a second set named short_* has the short ones",
    )

    add = parser.add_argument_group("the model").add_argument
    add("--layer", type=int, help="the layer's index, needed if the layers rotate differently")
    add(
        "--part",
        action="append",
        default=[],
        help="encoder, decoder, or a tower such as vision_config; repeat it to go deeper",
    )
    add(
        "--pairing",
        choices=["halves", "adjacent"],
        help="the engine's pairing, if it reorders the weights to suit it, as GGUF's Llama does",
    )

    group = parser.add_argument_group("the dump")
    add = group.add_mutually_exclusive_group().add_argument
    add("--start", type=position, help="the first token's position (default: 0)")
    add(
        "--positions",
        metavar="TENSOR",
        help="[tokens] or [batch, tokens], or for M-RoPE and images [axes, batch, tokens]",
    )
    add = group.add_argument
    add(
        "--length",
        type=position,
        help="the tokens in use, for dynamic NTK and LongRoPE (default: the last position + 1)",
    )
    add(
        "--layout",
        type=layout,
        help="the axes in order, from b(atch), h(eads), t(okens) and d (channels), such as bhtd or "
        "thd. Without h, d may hold heads side by side. A head may be cut to its rotary channels. "
        "(default: from the shape)",
    )
    add("--after-layout", type=layout, metavar="LAYOUT", help="AFTER's layout, if it differs")
    add("--bits", choices=["bfloat16", "float16"], help="the type that 16-bit integers stand for")
    return parser


def part_of(config: Config, parts: list[str]) -> Config:
    for part in parts:
        stacks = {"encoder": config.encoder, "decoder": config.decoder}
        is_stack = part in stacks and config.is_encoder_decoder()
        config = stacks[part]() if is_stack else config.part(part)
    if config.is_encoder_decoder():
        raise ValueError("the model has two stacks, so pass --part encoder or --part decoder")
    return config


def run(arguments: argparse.Namespace) -> int:
    config = part_of(read_config(arguments.config), arguments.part)
    layer = choose_layer(config, arguments.layer)
    model = Model(config, layer, 1, config.layer_info(layer).head_dim, arguments.pairing)
    if arguments.write_vectors:
        tensors = vectors_for(model)
        write_tensors(arguments.write_vectors, tensors)
        print(f"Wrote {', '.join(tensors)} to {arguments.write_vectors}")
        return 0
    request = Request(
        read_tensor(arguments.before, "before", arguments.bits),
        read_tensor(arguments.after, "after", arguments.bits),
        read_positions(arguments.positions) if arguments.positions else arguments.start or 0,
        arguments.layout,
        arguments.after_layout,
        arguments.length,
    )
    report = judge(readings(model, request))
    print(report)
    return int(report.verdict)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    parser = make_parser()
    arguments = parser.parse_intermixed_args(argv)
    if arguments.write_vectors:
        for name in "before", "start", "positions", "length", "layout", "after_layout", "bits":
            if getattr(arguments, name) is not None:
                parser.error("--write-vectors takes no dump, and none of the dump's options")
    elif arguments.after is None:
        parser.error("pass BEFORE and AFTER, or --write-vectors")
    try:
        # Zeros and overflows are expected, both in dumps and in the mistakes that are tried.
        with np.errstate(all="ignore"):
            return run(arguments)
    except (ValueError, MemoryError) as error:
        parser.exit(2, f"{parser.prog}: error: {str(error) or 'out of memory'}\n")
