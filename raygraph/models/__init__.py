"""Torch modules: inputs, convolutions, heads, the stock models and users' own."""
