"""The entry point of the `frontalize` command."""

from collections.abc import Sequence

import sdk
from sdk.cli import build, doctor, exemplars, profile, recognize, run
from sdk.cli.common.entry_point import RedactingArgumentParser, execute_command


def main(argv: Sequence[str] | None = None) -> int:
    parser = RedactingArgumentParser(prog="frontalize", description="Frontalize faces in images, videos and cameras.")
    parser.add_argument("--version", action="version", version=sdk.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command_module in (run, profile, doctor, build, exemplars, recognize):
        command_module.add_subcommand(subparsers)
    return execute_command(parser, argv)
