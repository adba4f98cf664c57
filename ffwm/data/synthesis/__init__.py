"""Fitting a 3D head to a face and rendering it at another pose."""
