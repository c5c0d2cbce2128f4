"""Pure planning: what is in a batch, in which order batches come, and on which rank."""
