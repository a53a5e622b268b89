"""Compiles and runs the C++ blocks of Markdown pages, and reports errors at the pages' own lines.

A block with `int main(` is a whole program. A block opened with "```cpp file-scope" holds
declarations. Any other holds statements, and sees the names of its page's earlier blocks.
A comment `<!-- cpp extern int n; -->` is a block of statements that the reader does not see.
Whole programs are run. So is a page whose hidden blocks call `expect` from doc_support.hpp.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(
    r"^ *```(?:cpp|c\+\+)(?P<info>[^\n]*)\n(?P<shown>.*?)^ *```|<!-- cpp\b(?P<hidden>.*?)-->",
    re.MULTILINE | re.DOTALL,
)
INCLUDE = re.compile(r"^ *#include .*$", re.MULTILINE)


def translation_units(pages: list[Path]) -> list[str]:
    """Each whole program, then one unit with every page's other blocks."""
    programs = []
    head = ['#include ".ci/doc_support.hpp"']
    body, calls = [], []
    for number, page in enumerate(pages):
        text = page.read_text(encoding="utf-8")
        declarations, statements = [], []
        for block in BLOCK.finditer(text):
            group = "hidden" if block["shown"] is None else "shown"
            line = text.count("\n", 0, block.start(group)) + 1
            code = f'\n#line {line} "{page}"\n{block[group]}\n'
            if "int main(" in code:
                programs.append(code)
                continue
            head += INCLUDE.findall(code)
            code = INCLUDE.sub("", code)
            if "file-scope" in (block["info"] or ""):
                declarations.append(code)
            else:
                statements.append("{" + code)
        body += [f"namespace page_{number} {{", *declarations, "inline void statements() {"]
        body += [*statements, "}" * len(statements), "}}"]
        if any("expect(" in code for code in statements):
            calls.append(f"page_{number}::statements();")
    return [*programs, "\n".join([*head, *body, "int main() {", *calls, "}"])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--eigen", default="/usr/include/eigen3", help="Eigen's include folder")
    parser.add_argument("--kernels", required=True, help="the library of posenc::compiled")
    arguments = parser.parse_args()

    units = translation_units(arguments.pages)
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/example"
        command = ["c++", "-std=c++20", "-DPOSENC_COMPILED", f"-I{ROOT}/include", f"-I{ROOT}"]
        command += ["-isystem", arguments.eigen, "-x", "c++", "-", "-x", "none"]
        command += [arguments.kernels, "-o", program]
        failed = sum(
            subprocess.run(command, input=unit.encode()).returncode != 0
            or subprocess.run([program]).returncode != 0
            for unit in units
        )
    print(f"{len(units) - failed} of {len(units)} programs compile and run")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
