"""Frontalization by exemplars, after Mallikarjun, Chari and Jawahar, "Efficient Face Frontalization"."""
