"""MCP servers as upstreams: sessions, resources and signing in."""
