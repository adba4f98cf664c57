"""Argument parsing, error reporting and exit statuses for all of the project's commands."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from sdk.common.redaction import redact_missing_path
from sdk.errors import Error

EXIT_STATUS_ERROR = 2
EXIT_STATUS_INTERRUPTED = 130
# The part of --name=value or -nvalue that precedes the value.
_OPTION_NAME_PATTERN = re.compile(r"^(--[\w-]+=?|-\w=?)")


class RedactingArgumentParser(argparse.ArgumentParser):
    """Redacts usage errors, which quote the arguments and so may contain a camera's password."""

    _arguments: Sequence[str] = ()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = sys.argv[1:] if args is None else list(args)
        return super().parse_known_args(self._arguments, namespace)

    def error(self, message: str) -> NoReturn:
        super().error(_redact_arguments(message, self._arguments))


def execute_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Parse `argv`, call the parsed `action` with the other values as keyword arguments, and return the exit status."""
    arguments = vars(parser.parse_args(argv))
    try:
        return arguments.pop("action")(**arguments) or 0
    except (Error, OSError) as error:
        message = _redact_arguments(str(error), sys.argv[1:] if argv is None else argv)
        print(f"{parser.prog}: {message}", file=sys.stderr)
        return EXIT_STATUS_ERROR
    except KeyboardInterrupt:
        return EXIT_STATUS_INTERRUPTED


def _redact_arguments(message: str, arguments: Sequence[str]) -> str:
    """Redact each of `arguments` that `message` quotes, whether verbatim, as a `Path` or through `repr`."""
    replacements = {}
    for argument in arguments:
        value = _OPTION_NAME_PATTERN.sub("", argument)
        if (redacted_value := redact_missing_path(value)) != value:
            for spelling in (value, str(Path(value))):
                replacements[spelling] = replacements[repr(spelling)[1:-1]] = redacted_value
    # Longest first, because one argument may be a prefix of another.
    for spelling in sorted(replacements, key=len, reverse=True):
        message = message.replace(spelling, replacements[spelling])
    return message


@contextmanager
def require_training_extra() -> Iterator[None]:
    """Convert a failed import in the block to an `Error` that says how to install the `train` extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(f"{error.name} is not installed. In the repository root, run: pip install '.[train]'") from error
