"""Checks that the contenders for one problem agree, then times them in turns."""

import time
from dataclasses import dataclass, field
from statistics import median

import torch
from problem import Contender, Problem

LONG_CALL = 5.0  # seconds; the page faults of a first call vanish in one this long
TRIAL_ROUNDS = 2
HOPELESS = 1.3  # times its library's fastest method, in the trial rounds


@dataclass
class Result:
    library: str
    method: str
    difference: float = 0.0  # from the first contender's results, as a share of their largest value
    seconds: list[float] = field(default_factory=list)  # one for each round that it ran


def timed(contender: Contender) -> float:
    start = time.perf_counter()
    contender.run()
    return time.perf_counter() - start


def tolerance(p: Problem) -> float:
    if p.storage == torch.float16:  # the peers round their weights and outputs to half
        return 4 * torch.finfo(torch.float16).eps
    if p.encoding == "alibi":  # a key-only bias is large, and scores are rounded at its size
        return max(1e-4, float(p.key_only_alibi().abs().max()) * torch.finfo(torch.float32).eps)
    return 1e-4


def difference(contender: Contender, reference: Contender) -> float:
    shares = [
        (x.float().reshape_as(expected) - expected).abs().max() / expected.abs().max()
        for x, expected in zip(contender.results(), reference.results(), strict=True)
    ]
    return float(torch.stack(shares).max())  # unlike Python's max, this keeps a NaN


def race(p: Problem, contenders: list[Contender], seconds: float) -> list[Result]:
    """Runs the trial rounds, then more until `seconds` are spent, without the hopeless methods."""
    first_times = [timed(contender) for contender in contenders]
    results = [Result(c.library, c.method, difference(c, contenders[0])) for c in contenders]
    for result in results:
        if not result.difference <= tolerance(p):
            raise SystemExit(
                f"error: {result.library} ({result.method}) differs from {results[0].library} by "
                f"{result.difference:.1e}, past {tolerance(p):.1e}, on {p}"
            )
    running = list(zip(contenders, results, strict=True))
    if all(first > LONG_CALL for first in first_times[1:]):
        for result, first in zip(results, first_times, strict=True):
            result.seconds.append(first)

    def fastest(library: str) -> float:
        return min(min(result.seconds) for result in results if result.library == library)

    while (
        len(results[0].seconds) < TRIAL_ROUNDS or sum(sum(r.seconds) for _, r in running) < seconds
    ):
        running.reverse()
        for contender, result in running:
            result.seconds.append(timed(contender))
        if len(results[0].seconds) == TRIAL_ROUNDS:
            running = [
                (c, r) for c, r in running if min(r.seconds) <= HOPELESS * fastest(r.library)
            ]
    return results


def speedups(peer: Result, ours: Result) -> list[float]:
    """One for each round that both ran."""
    return [theirs / mine for theirs, mine in zip(peer.seconds, ours.seconds, strict=False)]


def best_by_library(results: list[Result]) -> dict[str, Result]:
    best: dict[str, Result] = {}
    for result in sorted(results, key=lambda r: median(speedups(r, results[0]))):
        best.setdefault(result.library, result)
    return best
