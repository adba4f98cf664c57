"""Training tasks: each combines a network with its samples and losses."""
