"""What is asked of a graph. Each task has a folder, which only `lookup` and `settings` import."""
