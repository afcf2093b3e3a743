"""One function for each route. It reads the request, calls the analysis, and names a template."""
