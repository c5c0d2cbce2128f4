"""Small recordings."""

import numpy as np
import pandas as pd

CHAIN = pd.DataFrame({"src": [f"s{n}" for n in range(5)], "dst": [f"s{n}" for n in range(1, 6)]})


def river(steps=600, seed=0, step="h"):
    """Each gauge shows what the one before it did a step earlier, and a daily wave."""
    water = np.random.default_rng(seed).normal(size=steps + 6)
    wave = 50 + 3 * np.sin(2 * np.pi * np.arange(steps) / 24)
    gauges = {f"s{n}": (wave + water[6 - n : 6 - n + steps]).astype("f4") for n in range(6)}
    return pd.DataFrame({"time": pd.date_range("2026-01-01", periods=steps, freq=step), **gauges})


def track(seconds=300, seed=0):
    """Spikes, and the position that they tell: each unit fires near a place of its own."""
    rng, times = np.random.default_rng(seed), np.arange(0, seconds, 0.02)
    x = np.sin(times / 2 + 2 * np.sin(times / 7 + seed))
    chances = 0.4 * np.exp(-8 * (x[:, None] - np.linspace(-1, 1, 6)) ** 2)
    steps, units = np.nonzero(rng.random(chances.shape) < chances)
    spikes = pd.DataFrame({"time": times[steps] + rng.random(len(steps)) / 50, "unit": units})
    return spikes, pd.DataFrame({"time": times[::5], "x": x[::5]})
