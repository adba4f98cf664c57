"""The detection and landmark stages."""
