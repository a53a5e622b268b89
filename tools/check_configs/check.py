"""Compares posenc with transformers on every layer of each config in a folder.

A config passes if it matches, or if it is outside the supported families and refused by name.
"""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from record import record
from transformers import logging


def run_posenc(program: Path, config: Path, stacks: dict[str, Any] | None) -> dict[str, Any]:
    command = [program.resolve(), config]
    return json.loads(subprocess.check_output(command, input=json.dumps(stacks), text=True))


def judge(program: Path, config: Path) -> tuple[str, str]:
    """A verdict and its reason."""
    if refusal := run_posenc(program, config, None).get("refusal"):
        reason = refusal.removeprefix(f"{config}: ").partition(". Those are")[0]
        by_name = reason.partition(" ")[0] in ("model_type", "text_config.model_type")
        return "refused" if by_name else "FAILED", reason
    try:
        stacks = record(config)
    except Exception as error:  # transformers raises every kind.
        return "FAILED", f"posenc reads it, but transformers does not: {error!r}"
    result = run_posenc(program, config, stacks)
    if problems := result.get("differences", [result.get("refusal")]):
        return "FAILED", f"{problems[0]} (1 of {len(problems)})"
    layers = sum(stack["layers"] for stack in stacks.values())
    lengths = max(len(stack["runs"]) for stack in stacks.values())
    return "matches", f"layers {layers}, lengths {lengths}, error {result['error']:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.json or NAME/config.json files")
    parser.add_argument("--program", type=Path, required=True, help="the built compare_config")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    configs = sorted([*folder.glob("*.json"), *folder.glob("*/config.json")])
    if not configs:
        parser.error(f"{folder} holds no configs")

    logging.set_verbosity_error()
    verdicts: Counter[str] = Counter()
    for config in configs:
        verdict, reason = judge(arguments.program, config)
        verdicts[verdict] += 1
        print(f"{verdict:8} {config.relative_to(folder)!s:36} {reason}", flush=True)
    print(
        f"{verdicts['matches']} match, {verdicts['refused']} refused, {verdicts['FAILED']} failed"
    )
    raise SystemExit(verdicts["FAILED"] > 0)


if __name__ == "__main__":
    main()
