"""The `frontalize` command."""

from sdk.cli.main import main

__all__ = ["main"]
