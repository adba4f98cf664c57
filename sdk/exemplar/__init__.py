"""The exemplar method's tools: the database builder, its coverage chart and the paper's recognizer."""

from sdk.exemplar.recognizer import Match, Recognizer

__all__ = ["Match", "Recognizer"]
