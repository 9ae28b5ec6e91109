agent_mcp_sources = files()
