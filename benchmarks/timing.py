"""Interleaved timing: each round runs every operation once, so a change in machine load affects all of them."""

import time
from collections.abc import Callable, Mapping

import numpy as np

Operation = Callable[[], object]


def measure_median_seconds(operations: Mapping[str, Operation], rounds: int) -> dict[str, float]:
    """Return the median duration of each of the named `operations` over `rounds` rounds."""
    durations = np.zeros((rounds, len(operations)))
    for round_durations in durations:
        for index, operation in enumerate(operations.values()):
            start_time = time.perf_counter()
            operation()
            round_durations[index] = time.perf_counter() - start_time
    return dict(zip(operations, np.median(durations, 0).tolist(), strict=True))
