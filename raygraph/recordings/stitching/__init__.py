"""From the predictions of overlapping windows to one for each moment, and its scores."""
