"""The demo: sample photos, and a scripted agent that runs a complete mission."""
