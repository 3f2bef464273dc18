"""Passes from the `mg` dialect to itself. `passes.py` gives their order."""
