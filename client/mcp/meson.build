# The parts that the unit tests call. They need no sbxd and no terminal.
mcp_client_parts = declare_dependency(
        link_with: static_library('mcp-client', 'entry.c', 'toml.c', dependencies: proto),
        dependencies: proto)

client_sources += files('add.c', 'import.c', 'login.c', 'mcp.c', 'sources.c')
client_dependencies += [mcp_client_parts]

unit_tests += [['broker-mcp-import', [mcp_client_parts]]]
