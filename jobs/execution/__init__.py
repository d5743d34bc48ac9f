"""Units of work, and the workers that run them."""
