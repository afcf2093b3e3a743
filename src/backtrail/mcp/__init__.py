"""A read-only MCP server, through which a coding assistant reads runs."""
