"""General tools that any part may import. Nothing here knows about missions or photos."""
