"""Checks that the contenders for one problem agree, then times them in turns."""

import time
from dataclasses import dataclass, field
from statistics import median

import torch
from problem import Contender, Problem
from sampling import pause, sample, timed

LONG_CALL = 2.0  # seconds; page faults and the waking of threads vanish in a call this long
FEWEST_ROUNDS, FEWEST_LONG_ROUNDS = 3, 2
# After each of the first rounds, a method goes on only within these factors of its library's
# fastest method, and of the fastest peer.
LIMITS = {1: (2.0, 8.0), 2: (1.3, 8.0), 3: (1.3, 3.0)}


@dataclass
class Result:
    library: str
    method: str
    difference: float  # from the first contender's results, as a share of their largest value
    least: float  # the seconds of its fastest call, the first one included
    seconds: list[float] = field(default_factory=list)  # one for each round; none if it is wrong


def tolerance(p: Problem) -> float:
    epsilon = torch.finfo(torch.float32).eps
    if p.storage == torch.int8:  # each library rounds the keys and values in its own way
        return 5e-2
    if p.storage == torch.float16:  # the peers round their weights and outputs to half
        return 4 * torch.finfo(torch.float16).eps
    if p.encoding == "alibi":  # a key-only bias is large, and scores are rounded at its size
        return max(1e-4, float(p.key_only_alibi().abs().max()) * epsilon)
    if p.encoding.startswith("rope"):  # ggml's angles are floats, as large as the positions
        return max(1e-4, 2 * p.tokens * epsilon)
    return 1e-4


def difference(contender: Contender, reference: Contender) -> float:
    shares = [
        (x.float().reshape_as(expected) - expected).abs().max() / expected.abs().max()
        for x, expected in zip(contender.results(), reference.results(), strict=True)
    ]
    return float(torch.stack(shares).max())  # unlike Python's max, this keeps a NaN


def first_calls(p: Problem, contenders: list[Contender]) -> list[Result]:
    """Stops the run unless each library has a method that agrees with the first contender."""
    results = []
    for contender in contenders:
        if p.threads > 1:
            pause()
        seconds = timed(contender)
        error = difference(contender, contenders[0])
        results.append(Result(contender.library, contender.method, error, seconds))
    agreeing = {result.library for result in results if result.difference <= tolerance(p)}
    for result in results:
        if result.library not in agreeing:
            raise SystemExit(
                f"error: {result.library} ({result.method}) differs from {results[0].library} by "
                f"{result.difference:.1e}, past {tolerance(p):.1e}, on {p}"
            )
    return results


def goes_on(result: Result, results: list[Result]) -> bool:
    """Slow methods drop out, which leaves the time to those that decide the row."""
    if result is results[0] or len(result.seconds) not in LIMITS:
        return True
    of_library, of_peers = LIMITS[len(result.seconds)]
    return all(
        result.least <= peer.least * (of_library if peer.library == result.library else of_peers)
        for peer in results[1:]
        if peer.seconds
    )


def race(p: Problem, contenders: list[Contender], seconds: float) -> list[Result]:
    """Runs the fewest rounds, then more until `seconds` have passed, without the wrong methods."""
    results = first_calls(p, contenders)
    pairs = zip(contenders, results, strict=True)
    running = [(c, result) for c, result in pairs if result.difference <= tolerance(p)]
    is_long = all(result.least > LONG_CALL for _, result in running[1:])
    if is_long:
        for _, result in running:
            result.seconds.append(result.least)
    fewest = FEWEST_LONG_ROUNDS if is_long else FEWEST_ROUNDS
    deadline = time.perf_counter() + seconds
    while len(results[0].seconds) < fewest or time.perf_counter() < deadline:
        running.reverse()
        for contender, result in running:
            result.seconds.append(sample(contender, p.threads, result.least, is_long))
            result.least = min(result.least, result.seconds[-1])
        running = [(c, result) for c, result in running if goes_on(result, results)]
    return results


def speedups(peer: Result, ours: Result) -> list[float]:
    """One for each round that both ran."""
    return [theirs / mine for theirs, mine in zip(peer.seconds, ours.seconds, strict=False)]


def best_by_library(results: list[Result]) -> dict[str, Result]:
    """Of each library's methods that ran longest, the fastest."""
    best: dict[str, Result] = {}
    right = [result for result in results if result.seconds]
    for result in sorted(right, key=lambda r: (-len(r.seconds), median(speedups(r, results[0])))):
        best.setdefault(result.library, result)
    return best
