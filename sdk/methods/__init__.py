"""The implementations of the frontalization stage."""
