"""Training and evaluation of the networks that the SDK bundles."""
