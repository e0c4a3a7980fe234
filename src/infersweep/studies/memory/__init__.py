"""Whether a model fits its cards, and at what batch size."""
