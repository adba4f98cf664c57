"""Validation of scalar options."""

import numbers
from collections.abc import Collection

from sdk.errors import Error


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` as an int, or raise an `Error` that names the parameter `name`. Both limits are inclusive."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        raise Error(f"{name} must be an integer from {minimum} to {maximum}, not {value!r}.")
    return int(value)


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"The {name} {value!r} is not available. Choose {' or '.join(map(repr, choices))}.")
