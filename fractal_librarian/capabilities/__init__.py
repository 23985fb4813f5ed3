"""The built-in capabilities. They are thin typed adapters, and are loaded like any plugin."""
