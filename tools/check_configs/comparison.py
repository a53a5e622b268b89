"""Compares posenc with transformers under one config."""

import hashlib
import json
import pickle
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from cases import Config, load, saved
from noise import digest
from own_code import for_transformers, is_jina_v2, record_jina_v2
from record import Record, record

# transformers keeps some tables of sinusoids in float.
TOLERANCE = 1e-7


class Verdict(NamedTuple):
    word: str  # matches, differs, refused, or invalid if transformers cannot run it
    reason: str = ""
    plan: Any = None
    checksum: float = 0
    error: float = 0


class Comparison:
    def __init__(self, program: Path) -> None:
        self.posenc = subprocess.Popen(
            program.resolve(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.cache = program.parent / "records"
        self.cache.mkdir(exist_ok=True)
        recorders = ("hollow_model", "layout", "models", "noise", "record", "corrections")
        sources = [Path(__file__).with_name(f"{name}.py").read_text() for name in recorders]
        self.version = transformers.__version__ + "".join(sources)

    def ask(self, config: Config | str, **request: Any) -> dict[str, Any]:
        assert self.posenc.stdin and self.posenc.stdout
        request = {key: value for key, value in request.items() if value is not None}
        text = config if isinstance(config, str) else json.dumps(config)
        print(json.dumps({"text": text} | request), file=self.posenc.stdin, flush=True)
        return dict(json.loads(self.posenc.stdout.readline()))

    def refusal(self, config: Config) -> str:
        return str(self.ask(config).get("refusal", ""))

    def record(self, config: Config, section: str | None) -> Record | str:
        """Records are kept, so that a change to a row is checked in seconds."""
        if is_jina_v2(config):
            return record_jina_v2(config)
        config = for_transformers(config)
        name = hashlib.sha256(f"{self.version}{config}{section}".encode()).hexdigest()
        if not (path := self.cache / name).exists():
            try:
                result: Record | str = record(load(config), section)
            except Exception as error:  # transformers raises every kind.
                result = repr(error)[:300]
            path.write_bytes(pickle.dumps(result))
        loaded: Record | str = pickle.loads(path.read_bytes())
        return loaded

    def compare_spellings(self, config: Config, part: str | None = None) -> Verdict:
        """A config must read the same as typed, and with transformers' defaults filled in."""
        typed = self.ask(config, part=part)
        if "refusal" in typed:
            return Verdict("refused", typed["refusal"].removeprefix(": "))
        if is_jina_v2(config) or for_transformers(config) is not config:
            return Verdict("matches")  # transformers cannot save it.
        try:
            full = self.ask(saved(config), part=part)
        except Exception as error:
            return Verdict("invalid", repr(error)[:300])
        if "refusal" in full:
            return Verdict("differs", f"as saved{full['refusal']}")
        lines = zip(typed["summary"].split("\n"), full["summary"].split("\n"), strict=False)
        for ours, theirs in lines:
            if ours != theirs:
                return Verdict("differs", f"typed: {ours}; as saved: {theirs}")
        return Verdict("matches")

    def compare(
        self, config: Config, section: str | None = None, part: str | None = None
    ) -> Verdict:
        """Runs both. A part of a wrapper is also its section."""
        if (spellings := self.compare_spellings(config, part)).word in ("refused", "invalid"):
            return spellings
        theirs = self.record(config, section or part)
        if isinstance(theirs, str):
            return Verdict("invalid", theirs)
        answer = self.ask(config, part=part, plan=theirs.plan)
        if "refusal" in answer:
            return Verdict("differs", answer["refusal"])
        ours = answer["facts"]
        # posenc may say that it does not compute an embedding.
        facts = {k: v for k, v in theirs.facts.items() if k in ours or "embedding" not in k}
        errors = {key: abs(ours.get(key, -1e9) - facts.get(key, 1e9)) for key in facts | ours}
        for key, error in errors.items():
            if not error <= TOLERANCE:
                reason = f"{key}: {ours.get(key)}, but transformers has {facts.get(key)}"
                return Verdict("differs", reason)
        if spellings.word == "differs":
            return spellings
        checksum = digest(torch.tensor([facts[key] for key in sorted(facts)], dtype=torch.float64))
        return Verdict("matches", "", theirs.plan, checksum, max(errors.values()))
