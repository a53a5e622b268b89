"""Keeps what each pass of the runner printed, so that an interrupted experiment goes on from it."""

import hashlib
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path


class Journal:
    def __init__(self, csv: Path, program: Path, model: Path) -> None:
        self.csv, self.program, self.model = csv, program, model
        self.folder = csv.with_suffix(".unfinished")
        files = [program, model / "config.json", model / "model.safetensors"]
        self.stamps = [(file.resolve(), file.stat().st_mtime_ns) for file in files]

    def lines(self, command: str, tokens: Path, *flags: str) -> list[str]:
        """Runs a pass, unless this program has run it on this model and these tokens."""
        request = repr((self.stamps, command, flags)).encode() + tokens.read_bytes()
        entry = self.folder / hashlib.sha256(request).hexdigest()
        if not entry.exists():
            output = subprocess.check_output([self.program, command, self.model, tokens, *flags])
            self.folder.mkdir(parents=True, exist_ok=True)
            entry.with_suffix(".part").write_bytes(output)
            entry.with_suffix(".part").replace(entry)
        return entry.read_text().splitlines()

    def finish(self, lines: Iterable[str]) -> None:
        """An earlier result stays until all of the new one is there."""
        self.csv.write_text("".join(f"{line}\n" for line in lines))
        shutil.rmtree(self.folder)
