"""The edge preset: a small FFWM that starts from a geometric prior."""
