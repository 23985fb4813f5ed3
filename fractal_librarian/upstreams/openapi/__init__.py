"""Services with an OpenAPI 3 document, as upstream servers."""
