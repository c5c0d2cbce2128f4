"""The link task: an encoder gives each node a vector, and a pair's score comes from their two."""
