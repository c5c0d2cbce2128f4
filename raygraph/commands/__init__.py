"""What each command does. `cli` parses the arguments and calls one function here."""
