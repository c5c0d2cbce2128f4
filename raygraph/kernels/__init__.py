"""Arrays in, arrays out. Nothing here reads a file or knows of Ray."""
