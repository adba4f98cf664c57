"""Drawing seeded training samples from a prepared dataset."""
