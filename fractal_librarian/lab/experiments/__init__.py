"""Pre-registered experiments, whose plan is locked before any data. Start at `engine.py`."""
