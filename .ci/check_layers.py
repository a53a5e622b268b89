"""Checks that the library's includes run one way, and that vector code keeps to its folder."""

import re
import sys
from pathlib import Path

HEADERS = Path(__file__).resolve().parent.parent / "include" / "posenc"

# From the top down. A header includes only its own folder and those on later lines.
LAYERS = [
    ["compiled.hpp", "hf_config.hpp"],
    ["compiled", "posenc.hpp", "check_encoding.hpp"],
    ["impl/engine.hpp", "impl/hf", "impl/check"],
    ["impl/forward", "impl/backward", "impl/weights"],
    ["impl/prefill", "impl/decode", "impl/cache", "impl/encode", "impl/reference"],
    ["impl/scores"],
    ["impl/call", "impl/terms"],
    ["impl/storage"],
    ["impl/simd", "impl/base"],
    ["attention", "hf"],
    ["arguments", "encodings"],
    ["policy"],
    ["detail"],
    ["core"],
    ["platform"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
KNOW_ENCODINGS = {"compiled", "hf", "impl/hf", "posenc.hpp", "encodings"}
INCLUDE = re.compile(r'["<]posenc/([\w/]+\.hpp)[">]')
VECTOR_CODE = re.compile(r"\bVec<|\b_mm\d*_|\b__m\d+|Eigen::internal")


def part_of(header: str) -> str | None:
    return next((part for part in DEPTH if header == part or header.startswith(part + "/")), None)


def faults(header: str, text: str) -> list[str]:
    own = part_of(header)
    if own is None:
        return [f"is in no layer of {Path(__file__).name}"]
    found = []
    for included in INCLUDE.findall(text):
        other = part_of(included)
        if other == "encodings" and own not in KNOW_ENCODINGS:
            found.append(f"includes {included}, but may know no encoding by name")
        elif other not in (own, None) and DEPTH[str(other)] <= DEPTH[own]:
            found.append(f"includes {included}, which is not in a layer below {own}")
    if own != "impl/simd" and (code := VECTOR_CODE.search(text)):
        found.append(f"has '{code[0]}', but vector code belongs in impl/simd")
    return found


def main() -> int:
    headers = {path.relative_to(HEADERS).as_posix(): path for path in HEADERS.rglob("*.hpp")}
    found = [
        f"{header} {fault}"
        for header, path in sorted(headers.items())
        for fault in faults(header, path.read_text(encoding="utf-8"))
    ]
    print("\n".join(found) or f"{len(headers)} headers keep to their layers")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
