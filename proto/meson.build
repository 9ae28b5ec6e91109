subdir('channel')
subdir('mcp')

proto_sources = files(
        'bridge.c',
        'error.c',
        'frame.c',
        'hidden.c',
        'io.c',
        'log.c',
        'loopback-peer.c',
        'loopback.c',
        'path.c',
        'portable.c',
        'protected.c',
        'rpc-call.c',
        'rpc-peer.c',
        'rpc-wire.c',
        'rule.c',
        'schema.c',
        'text.c',
        'units.c',
        'util.c',
) + channel_sources + mcp_sources

# The guest agent compiles proto_sources itself, where its spawn.h hides the one that new-session.c needs.
proto = declare_dependency(
        link_with: static_library('proto', proto_sources, 'new-session.c',
                                  include_directories: top_include,
                                  dependencies: [libevent, jansson]),
        include_directories: top_include,
        dependencies: [libevent, jansson])

if get_option('daemon')
        subdir('confine')
        subdir('ledger')
endif

# Apart from proto, so that the gate and the guest agent do not link libyaml. Without implicit folders, since ours has
# a yaml.h too.
libyaml = dependency('yaml-0.1')
yaml_settings = declare_dependency(
        link_with: static_library('yaml-settings', 'yaml.c',
                                  implicit_include_directories: false,
                                  dependencies: [proto, libyaml]),
        dependencies: [proto, libyaml])
unit_tests += [['yaml', [yaml_settings]]]

unit_tests += [['portable', [proto]]]
unit_tests += [['channel', [proto]], ['proto', [proto]], ['rpc', [proto]], ['rule', [proto]], ['schema', [proto]]]
