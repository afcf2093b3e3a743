"""One function for each route. It reads the request, calls the workspace or analysis, and names a template."""
