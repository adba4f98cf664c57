"""Labeling images and building training samples from them."""
