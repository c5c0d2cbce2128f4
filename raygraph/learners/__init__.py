"""What learns from a task's questions, and the search for its settings."""
