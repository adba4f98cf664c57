"""The stages of one frame, with their options and argument validation."""
