"""Weighted random choice."""

from typing import Generic, TypeVar

import numpy as np

from sdk.errors import Error

Item = TypeVar("Item")


class WeightedSampler(Generic[Item]):
    """Samples the keys of `weights`, with probabilities proportional to their values."""

    def __init__(self, weights: dict[Item, float], item_description: str = "image with usable labels") -> None:
        if not weights:
            raise Error(
                f"A split of the prepared dataset has no {item_description}. "
                "Run `frontalize-train prepare` with more images."
            )
        self.items = list(weights)
        self._cumulative_weights = np.cumsum(list(weights.values()))

    def __call__(self, rng: np.random.Generator) -> Item:
        return self.items[int(np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1]))]
