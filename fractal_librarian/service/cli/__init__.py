"""One module for each group of commands. Each parses, calls one function, and renders."""
