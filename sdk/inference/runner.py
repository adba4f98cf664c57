"""The interface that every backend implements."""

from typing import Protocol

import numpy as np

NamedArrays = dict[str, np.ndarray]


class Runner(Protocol):
    """One model on one backend. Both methods may be called from any thread, also concurrently."""

    def run(self, inputs: NamedArrays) -> NamedArrays:
        """Return the outputs by tensor name, as host arrays that the caller owns. Raise `ClosedError` if closed."""

    def close(self) -> None:
        """Free the model's resources. Further calls do nothing."""
