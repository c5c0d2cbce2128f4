"""Where work runs: one interface, in this process or on Ray, with equal results."""
