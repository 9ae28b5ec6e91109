# The folders below add to these.
guard_sources = []
guard_dependencies = [proto]
subdir('journal')
subdir('link')
subdir('policy')

guard_sources += files(
        'confine.c',
        'fs/attributes.c',
        'fs/files.c',
        'fs/listings.c',
        'fs/names.c',
        'fs/nodes.c',
        'fs/operation.c',
        'fs/place.c',
        'fs/pruner.c',
        'fs/session.c',
        'fs/watcher.c',
        'main.c',
)

executable('sbx-guard', guard_sources,
           dependencies: guard_dependencies + [dependency('fuse3', version: '>= 3.11', include_type: 'system'),
                                               dependency('libseccomp'), dependency('threads')],
           install: true,
           install_dir: helper_dir)
