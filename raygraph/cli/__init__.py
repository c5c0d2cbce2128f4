"""The command line: arguments and printing."""

from raygraph.cli.parser import main

__all__ = ["main"]
