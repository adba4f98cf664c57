"""Landmarks, head pose, boxes and affine transforms. Pixel centers are at integer coordinates."""
