"""Connecting to Ray, and the actors that compute plans, host features and track the cache."""
