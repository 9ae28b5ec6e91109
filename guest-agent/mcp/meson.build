agent_mcp_sources = files('gateway.c', 'job.c', 'mcp.c', 'questions.c', 'tools.c', 'uplink.c')

unit_tests += [['mcp', [proto]], ['mcp-agent', [proto, declare_dependency(sources: agent_mcp_sources)]]]
