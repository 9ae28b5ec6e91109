host_sources = files(
        'files.c',
        'host.c',
        'image-build.c',
        'image-log.c',
        'image-recipe.c',
        'image.c',
        'initrd.c',
        'process.c',
)

host_dependencies = [
        proto,
        dependency('libcrypto'),
        dependency('libvirt', version: '>= 8.0'),
        dependency('libxml-2.0'),
        dependency('threads'),
]

host = declare_dependency(
        link_with: static_library('host', host_sources, dependencies: host_dependencies),
        dependencies: host_dependencies)

install_data('image-build-core', install_dir: helper_dir, install_mode: 'rwxr-xr-x')
unit_tests += [['image', [host]]]
