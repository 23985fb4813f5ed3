"""The HTTP interface. Start reading at `app.py`."""
