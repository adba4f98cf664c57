"""`frontalize profile`."""

from sdk.cli.profile.command import add_subcommand

__all__ = ["add_subcommand"]
