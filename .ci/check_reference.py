"""Checks that the API reference has every public name that ctags finds in the headers."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

KINDS = "--kinds-C++=cefgmpstv"  # types, enumerators, functions, members and variables


def declared() -> set[str]:
    command = ["ctags", "-R", "--output-format=json", "--fields=+aZ", KINDS]
    command += ["--exclude=impl", "--exclude=compiled", "--exclude=leaf_list.hpp"]
    command += ["--exclude=posenc.h"]  # The C header is its own reference.
    command += ["--pattern-length-limit=0", "include/posenc"]
    tags = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    names = {
        f"{tag['scope']}::{tag['name']}": tag.get("access", "public")
        for tag in sorted(tags, key=lambda tag: tag.get("access") == "public")
        if tag.get("scopeKind", "function") != "function"
        and not re.search("__anon|friend ", str(tag))
    }
    hidden = tuple(f"{name}::" for name, access in names.items() if access != "public")
    return {
        name
        for name, access in names.items()
        if access == "public" and "detail::" not in name and not name.startswith(hidden)
    }


def documented() -> set[str]:
    names = set()
    for compound in ElementTree.parse("build/reference/posenc.tag").getroot():
        if compound.get("kind") not in ("class", "struct", "namespace"):
            continue
        scope = compound.findtext("name", "")
        names.add(scope)
        for member in compound.iter("member"):
            names.add(f"{scope}::{member.findtext('name')}")
            names |= {
                f"{scope}::{member.findtext('name')}::{v.text}" for v in member.iter("enumvalue")
            }
    return names


def main() -> int:
    wanted = {name.replace(" ", "") for name in declared()}
    found = {name.replace(" ", "") for name in documented()}
    faults = [f"{name} is missing" for name in sorted(wanted - found)]
    faults += [f"{name} is internal" for name in sorted(found) if "detail" in name]
    print(*faults, f"{len(wanted & found)} of {len(wanted)} public names are in it", sep="\n")
    return 1 if faults or not wanted else 0


if __name__ == "__main__":
    sys.exit(main())
