"""Forecasting a signal, and decoding targets from one. See docs/windows.md."""
