"""Pure functions of a `Run`. The command line, the web pages and MCP only present their results."""
