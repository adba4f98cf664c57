"""`frontalize run`."""

from sdk.cli.run.command import add_subcommand

__all__ = ["add_subcommand"]
