"""The interfaces (HTTP, MCP, command line, console) and the code that connects the other parts."""
