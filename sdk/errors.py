"""The SDK's exceptions."""


class Error(Exception):
    """An error that the caller can correct. The message names the cause and the fix."""


class ClosedError(Error):
    """A `Frontalizer`, or a network that it owns, was used after `close`."""

    def __init__(self, message: str = "This Frontalizer is closed. Create a new one.") -> None:
        super().__init__(message)
