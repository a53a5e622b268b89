"""The texts of the passkey test (Mohtashami and Jaggi 2023), with several keys as in RULER.

A text states a key twice at each depth, so each key has the others as distractors. A question for
each follows the text, and sees none of the other questions.
"""

import random
from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

from tokenizers import Tokenizer

OPENING = 64  # tokens of text before the first key, which keep it off the attention sink
FILLER = "The river is wide. The hill is steep. The road is long. We walk on and on. " * 10
NAMES = ["tiger", "piano", "lemon", "castle", "doctor", "winter", "copper", "violin", "rabbit"]
NAMES += ["garden", "candle", "engine"]


class Question(NamedTuple):
    tokens: list[int]
    answer: int  # how many of the last tokens are the key
    depth: float  # from 0 at the text's start to 1 at its end
    distance: int  # from the key's first token where it is planted, to the same in the answer


class Trial(NamedTuple):
    text: list[int]
    questions: list[Question]

    def within(self, length: int) -> "Trial":
        """What a window of that length sees of it."""
        kept = length - max(len(question.tokens) for question in self.questions)
        return Trial(self.text[-max(kept, 1) :], self.questions)


def cue_of(name: str) -> str:
    """A small model binds a key to its name only if the name comes just before it."""
    return f"\nThe {name} has pass key {name}-"


def around_key(tokenizer: Tokenizer, name: str, rest: str) -> tuple[list[int], list[int]]:
    """The tokens of the cue, and those of the rest. A token that spans both goes with the rest."""
    words = cue_of(name)
    encoded = tokenizer.encode(words + rest, add_special_tokens=False)
    cue = sum(end <= len(words) for _, end in encoded.offsets)
    return encoded.ids[:cue], encoded.ids[cue:]


def make_trial(
    tokenizer: Tokenizer, filler: list[int], length: int, depths: int, seed: str
) -> Trial:
    """The text and its longest question have `length` tokens together."""
    draw = random.Random(seed)
    keys = dict(
        zip(draw.sample(NAMES, depths), draw.sample(range(10_000, 100_000), depths), strict=True)
    )
    stated = [
        around_key(tokenizer, name, f"{key}{cue_of(name)}{key}\n") for name, key in keys.items()
    ]
    asked = [around_key(tokenizer, name, str(key)) for name, key in keys.items()]
    stream = islice(cycle(filler), draw.randrange(len(filler)), None)
    text = [*tokenizer.encode("").ids, *islice(stream, OPENING)]
    room = length - len(text) - sum(len(cue + rest) for cue, rest in stated)
    room -= max(len(cue + answer) for cue, answer in asked)
    if room < 0:
        raise ValueError(
            f"{depths} keys need {length - room} tokens, and the shortest text has {length}: "
            "lower --depths, or raise --length"
        )
    planted = []
    for index, (cue, rest) in enumerate(stated):
        planted.append(len(text + cue))
        gap = room * (index + 1) // depths - room * index // depths
        text += [*cue, *rest, *islice(stream, gap)]
    questions = [
        Question(cue + answer, len(answer), index / depths, len(text + cue) - planted[index])
        for index, (cue, answer) in enumerate(asked)
    ]
    return Trial(text, questions)


def lengths(trained: int, longest: int) -> Iterator[int]:
    """Half the trained length and its doublings, up to and with the longest."""
    length = trained // 2
    while length < longest:
        yield length
        length *= 2
    yield longest


def make_trials(
    tokenizer: Tokenizer, text: str, trained: int, longest: int, *, depths: int, count: int
) -> dict[int, list[Trial]]:
    filler = tokenizer.encode(text, add_special_tokens=False).ids
    if not filler:
        raise ValueError("the text has no tokens")
    return {
        length: [
            make_trial(tokenizer, filler, length, depths, seed=f"{length} {trial}")
            for trial in range(count)
        ]
        for length in lengths(trained, longest)
    }
