"""The texts of the passkey test, and the record from which an interrupted run goes on."""

import os
import re
import string
import subprocess

import pytest
from journal import Journal
from passkey import FILLER, make_trials
from tokenizers import Tokenizer, models, processors


def letters():
    """A token for each character, after one that begins the text."""
    tokenizer = Tokenizer(models.BPE({letter: ord(letter) for letter in string.printable}, []))
    tokenizer.post_processor = processors.TemplateProcessing("^ $A", special_tokens=[("^", 94)])
    return tokenizer


def test_each_passkey_lies_at_its_stated_depth_and_distance():
    by_length = make_trials(letters(), FILLER, trained=2000, longest=5000, depths=4, count=2)
    assert list(by_length) == [1000, 2000, 4000, 5000]
    keys = set()
    for length, trials in by_length.items():
        for trial in trials:
            assert len(trial.text) + max(len(q.tokens) for q in trial.questions) == length
            for question in trial.questions:
                asked = "".join(map(chr, question.tokens))
                text = "".join(map(chr, trial.text)) + asked
                key = re.search(r"\d+$", asked)[0]
                assert (len(key), text.count(asked), text.rfind("^")) == (question.answer, 3, 0)
                assert text.count(asked.removesuffix(key)) == 3
                assert text.rfind(key) - text.find(key) == question.distance
                assert text.find(asked) == pytest.approx(question.depth * length, abs=70)
                keys.add(key)
    assert len(keys) == 4 * 2 * 4


def test_a_window_sees_the_end_of_a_text():
    (trial,) = make_trials(letters(), FILLER, trained=2000, longest=900, depths=2, count=1)[900]
    seen = trial.within(300)
    assert len(seen.text) + max(len(q.tokens) for q in seen.questions) == 300
    assert trial.text[-len(seen.text) :] == seen.text
    assert trial.within(900) == trial.within(2000) == trial


def test_a_passkey_needs_room_and_a_text():
    with pytest.raises(ValueError, match="the shortest text has 100"):
        make_trials(letters(), FILLER, trained=200, longest=400, depths=1, count=1)
    with pytest.raises(ValueError, match="no tokens"):
        make_trials(letters(), "", trained=400, longest=400, depths=1, count=1)


def test_an_interrupted_experiment_repeats_only_the_passes_that_it_lacks(tmp_path):
    """The runner is a script that counts its calls, and fails if asked to."""
    program, tokens, csv = tmp_path / "runner", tmp_path / "tokens", tmp_path / "out/passkey.csv"
    program.write_text('#!/bin/sh\necho >>"$2/calls"\nwc -l <"$2/calls"\n[ "$4" != --fail ]\n')
    program.chmod(0o755)
    for name in ["config.json", "model.safetensors", "tokens"]:
        (tmp_path / name).write_text("first")

    def call_of(flag):
        return int(*Journal(csv, program, tmp_path).lines("passkey", tokens, flag))

    assert [call_of("--a"), call_of("--b"), call_of("--a")] == [1, 2, 1]
    for _ in range(2):
        with pytest.raises(subprocess.CalledProcessError):
            call_of("--fail")
    tokens.write_text("second")
    assert call_of("--a") == 5
    os.utime(program, (0, 0))
    assert call_of("--a") == 6
    other = Journal(csv, program, tmp_path)
    other.finish(other.lines("passkey", tokens, "--b"))
    assert (csv.read_text().strip(), call_of("--a"), call_of("--b")) == ("7", 6, 8)
