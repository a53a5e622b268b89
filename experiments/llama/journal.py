"""Keeps what each pass of the runner printed, so that an interrupted experiment goes on from it."""

import hashlib
import subprocess
from collections.abc import Iterable
from pathlib import Path


class Journal:
    def __init__(self, csv: Path, program: Path, model: Path) -> None:
        self.csv, self.program, self.model = csv, program, model
        self.folder = csv.with_suffix(".unfinished")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.used: set[Path] = set()
        files = [program, model / "config.json", model / "model.safetensors"]
        self.stamps = [(file.resolve(), file.stat().st_mtime_ns) for file in files]

    def write_whole(self, path: Path, text: str) -> None:
        (self.folder / "part").write_text(text)
        (self.folder / "part").replace(path)

    def lines(self, command: str, tokens: Path, *flags: str) -> list[str]:
        """Runs a pass, unless this program has run it on this model and these tokens."""
        request = repr((self.stamps, command, flags)).encode() + tokens.read_bytes()
        entry = self.folder / hashlib.sha256(request).hexdigest()
        if not entry.exists():
            call = [self.program, command, self.model, tokens, *flags]
            self.write_whole(entry, subprocess.check_output(list(map(str, call)), text=True))
        self.used.add(entry)
        return entry.read_text().splitlines()

    def finish(self, lines: Iterable[str]) -> None:
        """The passes of other runs, which are still unfinished, stay."""
        self.write_whole(self.csv, "".join(f"{line}\n" for line in lines))
        for entry in self.used:
            entry.unlink()
        if not any(self.folder.iterdir()):
            self.folder.rmdir()
