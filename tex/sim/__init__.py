"""Oracles: programs evaluated by NumPy, with no schedule and no simplifier."""
