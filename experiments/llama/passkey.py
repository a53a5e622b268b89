"""The texts of the passkey test (Mohtashami and Jaggi 2023): a key, a long text, and a question."""

import random
from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

from tokenizers import Tokenizer

OPENING = 64  # tokens of text before the key, which keep it off the first token's attention sink
FILLER = "The river is wide. The hill is steep. The road is long. We walk on and on. " * 10
CUE = "\nThe pass key is "


class Trial(NamedTuple):
    tokens: list[int]
    answer: int  # how many of the last tokens are the key
    distance: int  # from the key's first token where it is planted, to the same in the answer


def around_key(tokenizer: Tokenizer, rest: str) -> tuple[list[int], list[int]]:
    """The tokens of the cue, and those of the rest. A token that spans both goes with the rest."""
    encoded = tokenizer.encode(CUE + rest, add_special_tokens=False)
    cue = sum(end <= len(CUE) for _, end in encoded.offsets)
    return encoded.ids[:cue], encoded.ids[cue:]


def make_trial(tokenizer: Tokenizer, filler: list[int], length: int, seed: str) -> Trial:
    draw = random.Random(seed)
    key = str(draw.randrange(10_000, 100_000))
    text = islice(cycle(filler), draw.randrange(len(filler)), None)
    cue, planted = around_key(tokenizer, f"{key}. Remember it. {key} is the pass key.\n")
    question, answer = around_key(tokenizer, key)
    before = [*tokenizer.encode("").ids, *islice(text, OPENING), *cue]
    room = length - sum(map(len, (before, planted, question, answer)))
    if room < 0:
        raise ValueError(
            f"a passkey needs {length - room} tokens, and the shortest text has {length}"
        )
    between = [*planted, *islice(text, room), *question]
    return Trial(before + between + answer, len(answer), len(between))


def lengths(trained: int, longest: int) -> Iterator[int]:
    """Half the trained length and its doublings, up to and with the longest."""
    length = trained // 2
    while length < longest:
        yield length
        length *= 2
    yield longest


def make_trials(
    tokenizer: Tokenizer, text: str, trained: int, longest: int, count: int
) -> list[Trial]:
    filler = tokenizer.encode(text, add_special_tokens=False).ids
    if not filler:
        raise ValueError("the text has no tokens")
    return [
        make_trial(tokenizer, filler, length, seed=f"{length} {trial}")
        for length in lengths(trained, longest)
        for trial in range(count)
    ]
