"""Compares posenc with the installed transformers: on every model type, or on a folder of files."""

import argparse
import functools
import multiprocessing
import textwrap
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from check_file import check_file
from check_type import Result, check_type
from comparison import Comparison
from tqdm import tqdm
from write_files import write_fixture, write_manual


@functools.cache
def comparison_for(program: Path) -> Comparison:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    return Comparison(program)


def check_one(program: Path, kind: str) -> Result:
    return check_type(comparison_for(program), kind)


def check_folder(program: Path, folder: Path) -> bool:
    verdicts: Counter[str] = Counter()
    for path in sorted([*folder.glob("*.json"), *folder.glob("*/config.json")]):
        verdict, reason = check_file(comparison_for(program), path)
        verdicts[verdict] += 1
        print(f"{verdict:8} {path.relative_to(folder)!s:36} {reason}", flush=True)
    if not verdicts:
        raise SystemExit(f"{folder} holds no configs")
    print(
        f"{verdicts['matches']} match, {verdicts['refused']} refused, {verdicts['FAILED']} failed"
    )
    return not verdicts["FAILED"]


def check_types(program: Path, kinds: list[str], write: bool) -> bool:
    with multiprocessing.Pool() as pool:
        results = [*tqdm(pool.imap(functools.partial(check_one, program), kinds), total=len(kinds))]
    proved = [result for result in results if result.is_read and not result.differences]
    differing = [result for result in results if result.differences]
    groups = {
        "families match": [result for result in proved if not result.is_wrapper],
        "wrappers match": [result for result in proved if result.is_wrapper],
        "types are not read": [result for result in results if not result.is_read],
        "types differ": differing,
    }
    for name, group in groups.items():
        listed = " ".join(result.kind for result in group)
        print(
            f"{len(group)} {name}:", *textwrap.wrap(listed, 98, break_on_hyphens=False), sep="\n  "
        )
    for result in differing:
        print(result.kind, *result.differences, sep="\n  ")
    errors = [error for result in proved for error in result.errors]
    version = transformers.__version__
    print(f"{len(errors)} cases match transformers {version}, within {max(errors, default=0):.0e}")
    if write and not differing:
        write_fixture(proved)
        write_manual(proved)
    return not differing


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/check_configs/run", description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("folder", type=Path, nargs="?", help="holds NAME.json or NAME/config.json")
    choice.add_argument("--types", nargs="+", metavar="TYPE", help="check only these model types")
    choice.add_argument("--write", action="store_true", help="renew the fixture and the manual")
    arguments = parser.parse_args()
    known = sorted(transformers.CONFIG_MAPPING.keys())
    if unknown := set(arguments.types or []) - set(known):
        parser.error(f"transformers has no model type {', '.join(sorted(unknown))}")
    if arguments.folder:
        raise SystemExit(not check_folder(arguments.program, arguments.folder))
    raise SystemExit(not check_types(arguments.program, arguments.types or known, arguments.write))


if __name__ == "__main__":
    main()
