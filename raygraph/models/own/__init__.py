"""A user's model, or one of PyG's: finding its code, and wrapping it."""
