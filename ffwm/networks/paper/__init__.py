"""The paper preset: FFWM as published (Wei et al. 2020)."""
