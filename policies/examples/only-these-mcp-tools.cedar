// `mcp_server` and `mcp_tool` are the same with every agent, however the agent spells the tool's name.

@id("only-these-mcp-tools")
@reason("of the MCP tools, only the tracker's get_issue and search_issues may be used")
forbid (principal, action == Action::"use_tool", resource)
when { context.kind == "mcp" }
unless { context.mcp_server == "tracker" && ["get_issue", "search_issues"].contains(context.mcp_tool) };
