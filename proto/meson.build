subdir('channel')

proto_sources = files(
        'error.c',
        'frame.c',
        'io.c',
        'log.c',
        'path.c',
        'rpc-call.c',
        'rpc-peer.c',
        'rpc-wire.c',
        'schema.c',
        'text.c',
        'units.c',
        'util.c',
) + channel_sources

proto = declare_dependency(
        link_with: static_library('proto', proto_sources,
                                  include_directories: top_include,
                                  dependencies: [libevent, jansson]),
        include_directories: top_include,
        dependencies: [libevent, jansson])
