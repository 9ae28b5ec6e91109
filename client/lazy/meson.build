lazy_libraries = {
        'archive': dependency('libarchive', version: '>= 3.4'),
        'crypto': dependency('libcrypto', version: '>= 3.0'),
        'git2': dependency('libgit2', version: '>= 1.1'),
        'systemd': dependency(for_macos ? '' : 'libsystemd', method: 'pkg-config', required: get_option('daemon')),
}

# Beside sbxd the libraries are the distribution's, which dlopen() finds by name. A client that is built alone may have
# them anywhere, so it is linked to them.
if get_option('daemon')
        loader = static_library('lazy', 'lazy.c', include_directories: top_include)
        foreach name, linked : lazy_libraries
                lazy_libraries += {name: declare_dependency(
                        link_with: loader,
                        compile_args: '-DLAZY_LIBRARIES',
                        dependencies: linked.partial_dependency(compile_args: true, includes: true))}
        endforeach
endif
