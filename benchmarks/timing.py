"""Interleaved timing, so that a drift in the machine's speed hits every side alike."""

import statistics
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeVar

Key = TypeVar("Key")

TURNS = 10
MIN_CALLS = 3


def time_calls(call: Callable[[], object], seconds: float, count: float) -> list[float]:
    """Repeats `call` until it has both used `seconds` and run `count` times."""
    times: list[float] = []
    while seconds > 0 or len(times) < count:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
        seconds -= times[-1]
    return times


def median_seconds(calls: Mapping[Key, Callable[[], object]], budget: float) -> dict[Key, float]:
    """Gives each call about `budget` seconds, in turns, after one turn of warm-up."""
    for call in calls.values():
        time_calls(call, budget / TURNS, 1)
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for turn in range(1, TURNS + 1):
        share = turn / TURNS
        for key, times in samples.items():
            # A call that is longer than a turn sits out the turns that it has used up.
            times += time_calls(
                calls[key], budget * share - sum(times), MIN_CALLS * share - len(times)
            )
    return {key: statistics.median(times) for key, times in samples.items()}
