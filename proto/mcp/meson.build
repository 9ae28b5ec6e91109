mcp_sources = files('methods.c', 'revision.c', 'server.c')
