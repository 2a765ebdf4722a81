"""The HTTP server, MCP, metrics and the web page. Each is a view of `api`, and keeps no state of its own about runs."""
