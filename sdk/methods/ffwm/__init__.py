"""Frontalization by an FFWM network."""
