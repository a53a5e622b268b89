"""Runs a Llama-architecture model from Hugging Face on posenc."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from journal import Journal
from passkey import FILLER, NAMES, Trial, make_trials
from safetensors.numpy import save_file
from tokenizers import Tokenizer

PROGRAM = os.environ.get("LLAMA_PROGRAM", "build/release/experiments/llama")
MAX_TEXT_BYTES = 16 << 20
MAX_PASSKEY_TOKENS = 1 << 24


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/llama", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="continue a prompt, greedily")
    check = commands.add_parser("check", help="compare logits and 64 tokens with transformers")
    perplexity = commands.add_parser("perplexity", help="measure past the trained length")
    passkey = commands.add_parser("passkey", help="test recall past the trained length")
    batch = commands.add_parser("batch", help="continue several prompts at once, as a server does")
    caches = commands.add_parser("caches", help="compare narrower caches with a float one")
    for command in (generate, check, perplexity, passkey, batch, caches):
        command.add_argument(
            "--model", default="HuggingFaceTB/SmolLM-135M", help="a name or folder (%(default)s)"
        )
    generate.add_argument("prompt")
    batch.add_argument("prompts", nargs="+")
    batch.add_argument("--prefix", default="", help="text that comes before every prompt")
    for command in (generate, batch):
        command.add_argument("--count", type=positive, default=64, help="new tokens (%(default)s)")
    for command, length in ((check, 512), (perplexity, 16384), (caches, 2048)):
        command.add_argument("--text", type=Path, help="a UTF-8 file (the First Book of Samuel)")
        command.add_argument("--length", type=positive, default=length, help="tokens (%(default)s)")
    for command, output in ((perplexity, "build/perplexity"), (passkey, "build/passkey")):
        command.add_argument("--methods", nargs="+", help="which to run (all)")
        command.add_argument("--output", type=Path, default=output, help="a folder (%(default)s)")
    passkey.add_argument("--text", type=Path, help="a UTF-8 file (a few sentences, repeated)")
    passkey.add_argument("--length", type=positive, help="the most tokens (8 times the trained)")
    passkey.add_argument(
        "--trials", type=positive, default=1, help="texts at a length (%(default)s)"
    )
    passkey.add_argument(
        "--depths",
        type=int,
        default=5,
        choices=range(1, len(NAMES) + 1),
        metavar="N",
        help=f"keys in a text, evenly spaced: up to {len(NAMES)} (%(default)s)",
    )
    passkey.add_argument("--headroom", type=float, default=1, help="multiplies the factors (1)")
    return parser.parse_args()


def find_model(name: str) -> Path:
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(name)
    if not folder.exists():
        try:
            folder, *_ = [Path(hf_hub_download(name, file)).parent for file in files]
        except (OSError, ValueError) as error:
            raise ValueError(f"{name} is no folder, and does not download: {error}") from error
    for file in files:
        if not (folder / file).is_file():
            raise ValueError(f"{name} has no {file}")
    return folder


def read_text(path: Path | None) -> str:
    if path is None:
        verses = subprocess.check_output(["bible", "-f", "1Sam1:1-31:13"], text=True)
        return "".join(verse.split(" ", 1)[1] for verse in verses.splitlines(keepends=True))
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_TEXT_BYTES} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8: {error}") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: it holds NUL bytes")
    return text


def first_tokens(tokenizer: Tokenizer, path: Path | None, count: int) -> list[int]:
    ids = list(tokenizer.encode(read_text(path)).ids)
    if len(ids) < count:
        raise ValueError(f"the text has {len(ids)} tokens, but {count} are needed: lower --length")
    return ids[:count]


def save_texts(texts: list[list[int]], path: Path, **more: list[int]) -> None:
    arrays = {"tokens": list(chain(*texts)), "lengths": list(map(len, texts)), **more}
    save_file({name: np.array(values, dtype=np.int64) for name, values in arrays.items()}, path)


def read_config(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "config.json").read_bytes()))


def until_stop(ids: list[int], folder: Path) -> list[int]:
    stops = np.ravel(read_config(folder).get("eos_token_id", []))
    return ids[: next((index for index, token in enumerate(ids) if token in stops), len(ids))]


def generate(arguments: argparse.Namespace, tokenizer: Tokenizer, folder: Path, file: Path) -> None:
    prompt = tokenizer.encode(arguments.prompt).ids
    save_texts([prompt], file)
    command = [PROGRAM, "generate", str(folder), str(file), f"--count={arguments.count}"]
    ids = [int(line) for line in subprocess.check_output(command).split()]
    print(tokenizer.decode(prompt + until_stop(ids, folder)))


def batch(arguments: argparse.Namespace, tokenizer: Tokenizer, folder: Path, file: Path) -> None:
    prompts = [tokenizer.encode(arguments.prefix + text).ids for text in arguments.prompts]
    save_texts(prompts, file)
    command = [PROGRAM, "batch", str(folder), str(file), f"--count={arguments.count}"]
    lines = subprocess.check_output(command).splitlines()
    for text, line in zip(arguments.prompts, lines, strict=True):
        print(text + tokenizer.decode(until_stop(list(map(int, line.split())), folder)), end="\n\n")


def caches(arguments: argparse.Namespace, tokenizer: Tokenizer, folder: Path, file: Path) -> None:
    save_texts([first_tokens(tokenizer, arguments.text, arguments.length)], file)
    subprocess.check_call([PROGRAM, "caches", folder, file])


def check(arguments: argparse.Namespace, tokenizer: Tokenizer, folder: Path, file: Path) -> None:
    from reference import write_reference  # the only command that needs PyTorch

    write_reference(folder, first_tokens(tokenizer, arguments.text, arguments.length), 64, file)
    subprocess.check_call([PROGRAM, "check", folder, file])


def chosen_methods(arguments: argparse.Namespace) -> list[str]:
    known = subprocess.check_output([PROGRAM, "methods"], text=True).split()
    for method in arguments.methods or []:
        if method not in known:
            raise ValueError(f"--methods: {method} is not one of {', '.join(known)}")
    return list(dict.fromkeys(arguments.methods or known))


def perplexity(
    arguments: argparse.Namespace, tokenizer: Tokenizer, folder: Path, file: Path
) -> None:
    from plot import report

    save_texts([first_tokens(tokenizer, arguments.text, arguments.length + 1)], file)
    methods = chosen_methods(arguments)
    journal = Journal(arguments.output / "perplexity.csv", Path(PROGRAM), folder)
    lines = ["method,trained_length,begin,end,perplexity"]
    for method in methods:
        lines += journal.lines("perplexity", file, f"--method={method}")
    journal.finish(lines)
    report(journal.csv)


def tokens_recalled(trial: Trial, journal: Journal, file: Path, *flags: str) -> list[int]:
    questions = [question.tokens for question in trial.questions]
    answers = [question.answer for question in trial.questions]
    save_texts([trial.text, *questions], file, questions=list(map(len, questions)), answers=answers)
    return list(map(int, journal.lines("passkey", file, *flags)))


def passkey(arguments: argparse.Namespace, tokenizer: Tokenizer, folder: Path, file: Path) -> None:
    from plot import report

    trained = read_config(folder).get("max_position_embeddings")
    if not isinstance(trained, int) or trained < 2:
        raise ValueError("config.json needs a max_position_embeddings of 2 or more")
    longest = arguments.length or 8 * trained
    if longest * arguments.trials > MAX_PASSKEY_TOKENS:
        raise ValueError(f"--length times --trials is over the limit of {MAX_PASSKEY_TOKENS}")
    text = read_text(arguments.text) if arguments.text else FILLER
    by_length = make_trials(
        tokenizer, text, trained, longest, depths=arguments.depths, count=arguments.trials
    )
    methods = chosen_methods(arguments)
    journal = Journal(arguments.output / "passkey.csv", Path(PROGRAM), folder)
    lines = ["method,trained_length,length,distance,key_tokens,recalled_tokens,depth,trial"]
    for method in methods:
        is_window = method == "window"
        flags = [f"--method={'rope' if is_window else method}", f"--headroom={arguments.headroom}"]
        for length, trials in by_length.items():
            recalls_any = False
            for number, trial in enumerate(trials, 1):
                seen = trial.within(trained) if is_window else trial
                counts = tokens_recalled(seen, journal, file, *flags)
                for (_, answer, depth, distance), right in zip(seen.questions, counts, strict=True):
                    cells = (method, trained, length, distance, answer, right, f"{depth:g}", number)
                    lines.append(",".join(map(str, cells)))
                    recalls_any |= right == answer
            # Long texts take minutes.
            if length > trained and not recalls_any:
                break
    journal.finish(lines)
    report(journal.csv)


def main() -> None:
    arguments = parse_arguments()
    commands = (generate, batch, caches, check, perplexity, passkey)
    run = {command.__name__: command for command in commands}[arguments.command]
    try:
        folder = find_model(arguments.model)
        try:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(f"{folder / 'tokenizer.json'}: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        with tempfile.TemporaryDirectory() as scratch:
            run(arguments, tokenizer, folder, Path(scratch) / "input.safetensors")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode if error.returncode > 0 else f"llama: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"llama: {error}")


if __name__ == "__main__":
    main()
