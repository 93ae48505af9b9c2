"""Graph passes. Each returns a new model and leaves its argument alone."""
