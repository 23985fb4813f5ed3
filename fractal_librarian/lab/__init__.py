"""Runs models on missions, scenarios and experiments. The caller supplies the broker."""
