"""The `recognizer` option: `Face.embedding`, and identity refinement of `Face.image`."""
