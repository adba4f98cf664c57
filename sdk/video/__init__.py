"""Streams: a source's frames, each with its tracked and frontalized faces."""
