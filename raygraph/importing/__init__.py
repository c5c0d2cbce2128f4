"""Deciding what graph an input describes, and handing it to the store."""
