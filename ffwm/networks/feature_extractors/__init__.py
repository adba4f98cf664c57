"""Frozen, pretrained networks for the perceptual and identity losses."""
