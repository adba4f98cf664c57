"""Float32 regions in mixed-precision training."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def disable_autocast(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap `function` so that it runs without autocast. Coordinates and variances need float32."""

    @wraps(function)
    def call_without_autocast(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return function(*args, **kwargs)

    return call_without_autocast
