"""The commands that run models: single runs, scenarios and experiments."""
