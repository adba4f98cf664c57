"""Loss functions for the frontalizer and its flow networks."""
