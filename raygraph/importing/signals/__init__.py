"""Importing recordings: a signal to forecast, or one to decode a table of targets from."""
