mcp_sources = files('convert.c', 'methods.c', 'revision.c', 'server.c')
