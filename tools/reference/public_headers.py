"""Copies the headers into a folder as Doxygen should see them: public names only, and a page for
each header that opens with its first comment.

The headers' comments are plain text, in which <q, k> and a * b are no markup. So they are escaped.
"""

import html
import re
import sys
from itertools import groupby
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[2] / "include/posenc"

DETAIL = re.compile(r"^namespace (\S*detail\S*) \{$.*?^\}  // namespace \1$", re.M | re.S)
HIDDEN_MEMBERS = re.compile(r"^ (private|protected):$.*?(?=^\};)", re.M | re.S)
SPECIALISED_DETAIL = re.compile(r"^template <.*>\nstruct detail::(?s:.*?)^\};", re.M)
DETAIL_BASE = re.compile(r" : public detail::(\w+)\S* \{\n public:\n((?s:.*?))(?=^\};)", re.M)
NAMESPACE = re.compile(
    r"^(namespace posenc\S* \{)$(.*?)^(\}  // namespace posenc\S*)$", re.M | re.S
)
DEFINITION = re.compile(r"^(?!namespace)\w.*[({]|^using|^#define", re.M)
# A comment that stands alone in a class is about all the members below it.
SECTION = re.compile(r"^  // (.*)\n\n", re.M)


def escaped(text: str) -> str:
    text = re.sub(r"([\\@#%])", r"\\\1", html.escape(text, quote=False))
    text = re.sub(r"\bal\.\s", r"al.\\ ", text)  # It would end the summary.
    text = text.replace("*/", "*<b></b>/")  # It would end the comment.
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", text)


def opening_comment(header: str) -> str:
    """Its indented lines are formulas and examples, which keep their layout."""
    lines = [line[3:] for line in header[: header.index("#pragma once")].splitlines()]
    parts = []
    for is_code, run in groupby(lines, lambda line: not line or line.startswith("  ")):
        text = escaped("\n".join(run).strip("\n"))
        parts.append(f"<pre>{text}</pre>" if is_code and text else text)
    # The first sentence is the summary, unless it runs on into a formula.
    return ("" if re.search(r"[.:](\s|$)", parts[0]) else "\\details ") + "\n\n".join(parts)


def with_inherited(base: re.Match[str]) -> str:
    """Users reach the members of a base in `detail` through the class, so it lists them."""
    sources = "".join(path.read_text() for path in sorted(HEADERS.rglob("*.hpp")))
    found = re.search(rf"^class {base[1]} \{{\n public:\n(.*?)^( \w+:|\}};)", sources, re.M | re.S)
    assert found, base[1]
    members = re.sub(rf"^  {base[1]}\(.*?\{{\}}", "", found[1], flags=re.M | re.S)
    return f" {{\n public:\n{base[2]}{members}"


def public_code(header: str) -> str:
    code = header[header.index("#pragma once") :]
    for hidden in (DETAIL, HIDDEN_MEMBERS, SPECIALISED_DETAIL):
        code = hidden.sub("", code)
    code = DETAIL_BASE.sub(with_inherited, code)
    code = re.sub(r"(///<?)(.*)", lambda comment: comment[1] + escaped(comment[2]), code)
    return SECTION.sub(lambda comment: f"  /// \\name {escaped(comment[1])}\n\n", code)


def as_page(name: Path, opening: str, code: str) -> str:
    folder = name.parent.name or {"hf_config": "hf", "check_encoding": "policy"}[name.stem]
    page = f"{folder}_{name.stem}"
    text = f"\\defgroup {page} {name.name}\n\\ingroup {folder}\n\n{opening}"
    head = "".join(f"/// {line}\n" for line in text.split("\n")) + "\n"
    start, end = f"/** \\addtogroup {page}\n@{{ */\n", "/** @} */\n"
    if not NAMESPACE.search(code):  # It has only macros.
        return f"{head}/** \\file */\n{start}{code}{end}"
    return head + NAMESPACE.sub(lambda space: f"{space[1]}\n{start}{space[2]}{end}{space[3]}", code)


def main() -> None:
    for path in HEADERS.rglob("*.hpp"):
        name = path.relative_to(HEADERS)
        if name.parts[0] in ("compiled", "compiled.hpp", "detail", "impl", "platform"):
            continue
        header = path.read_text()
        code = public_code(header)
        if DEFINITION.search(code):
            copy = Path(sys.argv[1]) / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(as_page(name, opening_comment(header), code))


if __name__ == "__main__":
    main()
