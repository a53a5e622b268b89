"""The texts of the passkey test."""

import re
import string

import pytest
from passkey import FILLER, make_trials
from tokenizers import Tokenizer, models, processors


def letters():
    """A token for each character, after one that begins the text."""
    tokenizer = Tokenizer(models.BPE({letter: ord(letter) for letter in string.printable}, []))
    tokenizer.post_processor = processors.TemplateProcessing("^ $A", special_tokens=[("^", 94)])
    return tokenizer


def test_a_passkey_lies_at_its_stated_distance():
    trials = make_trials(letters(), FILLER, trained=400, longest=1000, count=2)
    assert [len(trial.tokens) for trial in trials] == [200, 200, 400, 400, 800, 800, 1000, 1000]
    keys = set()
    for trial in trials:
        text = "".join(map(chr, trial.tokens))
        planted, _, asked = re.finditer(r"\d+", text)
        assert planted[0] == asked[0] == text[-trial.answer :]
        assert asked.start() - planted.start() == trial.distance
        assert text.rfind("^") == 0
        keys.add(asked[0])
    assert len(keys) == len(trials)


def test_a_passkey_needs_room_and_a_text():
    with pytest.raises(ValueError, match="the shortest text has 100"):
        make_trials(letters(), FILLER, trained=200, longest=400, count=1)
    with pytest.raises(ValueError, match="no tokens"):
        make_trials(letters(), "", trained=400, longest=400, count=1)
