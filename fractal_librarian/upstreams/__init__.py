"""Other servers' tools as capabilities: MCP servers, OpenAPI services and other librarians."""
