"""Finds the inner loops in AArch64 objects, and prints their share of each core's peak."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# The products of four floats that a core can start in a cycle.
PEAKS = {"N1": 2, "V1": 4}
ITERATIONS = 200
FEATURES = "--mattr=+dotprod"


class Loop(NamedTuple):
    name: str
    function: str  # A pattern for the name of the function that it lies in.
    instruction: str = "fmla"
    worth: float = 1  # The products of four floats that one such instruction stands for.


def from_cache(step: str, rows: int) -> str:
    return rf"BlockProduct<.*{step} ?>::blocks<{rows}l, [24]l>"


HALF = "PlainStep<float, Eigen::half>"
LOOPS = [
    Loop("Prefill", r"multiply_blocks<6, 4, .*MultiplyAdd"),
    Loop("… its last rows", r"multiply_blocks<4, 4, .*MultiplyAdd"),
    Loop("… in 16 bits, by dot products", r"multiply_blocks<6, 2, .*Integers", "sdot", 4 / 3),
    Loop("Decoding 4 rows from float", from_cache("PlainStep<float, float>", 4)),
    Loop("… from bfloat16", from_cache("PlainStep<float, Eigen::bfloat16>", 4)),
    Loop("… from `Int8`", from_cache("IntegerStep<float, false>", 4), "smlal"),
    Loop("… from `Int8`, by dot products", from_cache("IntegerStep<float, true>", 4), "sdot", 2),
    Loop("… from half", from_cache(HALF, 4)),
    *(Loop(f"… with {rows} in place of 4", from_cache(HALF, rows)) for rows in (1, 2, 3, 5, 6, 8)),
    Loop("4 rows from the caller's halves: keys", r"score_stream<float|StreamProducts.*::score"),
    Loop("… values", r"weigh_stream<float|StreamProducts.*::weigh", "fm(la|ul)"),
]


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(
        command, input=given, text=True, stdout=subprocess.PIPE, check=True
    ).stdout


def innermost_loops(listing: str) -> Iterator[list[str]]:
    """Each stretch that ends in a branch to its own start, and has no other branch back."""
    lines = re.findall(r"^ *([0-9a-f]+):\s+(.*?)(?: +(?:<|//).*)?$", listing, re.MULTILINE)
    addresses = [int(address, 16) for address, _ in lines]
    code = [text for _, text in lines]
    free = 0
    for end, text in enumerate(code):
        branch = re.match(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*0x([0-9a-f]+)$", text)
        if branch and (target := int(branch[1], 16)) <= addresses[end]:
            if target in addresses[free:]:
                body = code[addresses.index(target) : end + 1]
                yield [re.sub(r"^((?:b|cb|tb)\S*\s.*)0x\w+$", r"\1.", line) for line in body]
            free = end + 1


def functions_of(path: Path) -> dict[str, str]:
    text = output_of("llvm-objdump-19", "-dC", "--no-show-raw-insn", FEATURES, str(path))
    parts = re.split(r"^[0-9a-f]+ <(.*)>:$", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def cycles_of(body: list[str], core: str) -> float:
    options = [f"--mcpu=neoverse-{core.lower()}", f"--iterations={ITERATIONS}", "--json"]
    report = output_of("llvm-mca-19", "--mtriple=aarch64", *options, given="\n".join(body))
    return float(json.loads(report)["CodeRegions"][0]["SummaryView"]["TotalCycles"]) / ITERATIONS


def shares(loop: Loop, functions: dict[str, str]) -> list[float]:
    def products(body: list[str]) -> float:
        return loop.worth * sum(bool(re.match(loop.instruction, line)) for line in body)

    listings = [text for name, text in functions.items() if re.search(loop.function, name)]
    body = max((b for text in listings for b in innermost_loops(text)), key=products, default=[])
    if not products(body):
        sys.exit(f"error: no loop of {loop.instruction} lies in a function like {loop.function}")
    return [products(body) / cycles_of(body, core) / peak for core, peak in PEAKS.items()]


def main() -> None:
    objects = {Path(name).stem: functions_of(Path(name)) for name in sys.argv[1:]}
    columns = [f"{compiler}, {core}" for compiler in objects for core in PEAKS]
    print("| Share of the multiply-add rate in float |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for loop in LOOPS:
        cells = [f"{x:.2f}" for functions in objects.values() for x in shares(loop, functions)]
        print("|", loop.name, "|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
