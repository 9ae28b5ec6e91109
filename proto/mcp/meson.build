mcp_sources = files()
