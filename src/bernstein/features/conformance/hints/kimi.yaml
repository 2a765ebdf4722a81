not_applicable: it takes hooks and MCP servers from the home folder alone
