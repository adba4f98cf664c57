"""`frontalize-train prepare`: labeling the source images once, before training."""
