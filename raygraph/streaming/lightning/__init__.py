"""What lets Lightning read raygraph's loaders, and resume them exactly."""
