"""The `frontalize-train` command."""

from collections.abc import Sequence

from ffwm.cli.parser import create_parser
from sdk.cli.common.entry_point import execute_command


def main(argv: Sequence[str] | None = None) -> int:
    return execute_command(create_parser(), argv)
