"""Tensor operations. This package imports nothing else from ffwm."""
