"""Models of recordings: what they read, and their networks."""
