"""Iterables of PyG batches, and the drop-ins for PyG functions."""
