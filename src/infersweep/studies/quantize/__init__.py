"""The quantize study: a recipe for each layer, so that a whole model is small or fast within a budget of KL."""
