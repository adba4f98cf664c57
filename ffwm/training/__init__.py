"""The training loop and the components that all tasks share."""
