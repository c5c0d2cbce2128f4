"""Predicting which links will appear, and recommending them."""
