"""Face tracking across the frames of a video."""
