host_sources = files(
        'files.c',
        'host.c',
        'process.c',
)

host_dependencies = [
        proto,
        dependency('libvirt', version: '>= 8.0'),
        dependency('libxml-2.0'),
        dependency('threads'),
]

host = declare_dependency(
        link_with: static_library('host', host_sources, dependencies: host_dependencies),
        dependencies: host_dependencies)
