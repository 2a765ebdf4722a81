"""The one API that the command line, the HTTP server, MCP and the dashboards use.

Import the module that you need. This file imports none of them, so that each command loads only its own code. A
module's `__all__` also names the types and formatters of lower packages that its callers need, because front ends may
not import those packages.
"""
