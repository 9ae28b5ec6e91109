agent_mcp_sources = files('mcp.c', 'questions.c', 'tools.c', 'uplink.c')
