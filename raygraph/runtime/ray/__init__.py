"""The runtime on Ray. No other package imports Ray."""
