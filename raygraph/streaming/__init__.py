"""Suppliers, the loader and the batch contract: from batch numbers to what a loop sees."""
