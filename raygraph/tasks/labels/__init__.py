"""Predicting a label for each node, or for each target in time."""
