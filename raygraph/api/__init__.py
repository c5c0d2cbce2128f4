"""The public functions and classes. They look up a task and a learner, and branch on neither."""
