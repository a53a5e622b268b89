"""Writes tests/fixtures/configs.json: each small config as typed and as transformers saves it,
with a record of what transformers' attention does under it."""

import json
import tempfile
from pathlib import Path

from record import record
from small_configs import CONFIGS
from transformers import AutoConfig, logging

FIXTURE = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "configs.json"


def main() -> None:
    logging.set_verbosity_error()
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "config.json"
        for name, typed in CONFIGS.items():
            path.write_text(json.dumps(typed))
            stacks = record(path)
            path.write_text(AutoConfig.from_pretrained(path).to_json_string())
            if record(path) != stacks:
                raise SystemExit(f"{name}: transformers does not read back what it saved")
            saved = json.loads(path.read_text())
            case = {"name": name, "typed": typed, "saved": saved, "stacks": stacks}
            lines.append(json.dumps(case, separators=(",", ":")))
    FIXTURE.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    print(f"Wrote {len(lines)} cases to {FIXTURE}")


if __name__ == "__main__":
    main()
