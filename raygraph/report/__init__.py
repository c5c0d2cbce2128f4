"""A job's report: one HTML file with no script, which loads nothing."""
