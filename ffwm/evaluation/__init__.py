"""Measures the effect of frontalization on face recognition and on illumination."""
