copy_dependencies = [proto, lazy_libraries['git2'], lazy_libraries['archive']]

configure_file(input: 'guest.sh', output: 'guest.sh.inc', capture: true,
               command: ['sed', '-f', files('embed.sed'), '@INPUT@'])

# The parts that the unit tests and a fuzzer call. They need no sbxd and no terminal.
copy_parts = declare_dependency(
        link_with: static_library('copy',
                                  'branch.c',
                                  'compare.c',
                                  'git-settings.c',
                                  'landing.c',
                                  'merge.c',
                                  'returned.c',
                                  'review.c',
                                  dependencies: copy_dependencies),
        dependencies: copy_dependencies)

client_sources += files(
        '../changes.c',
        'apply.c',
        'cmd-copy.c',
        'copy.c',
        'fetch.c',
        'guest-script.c',
        'history.c',
        'patch.c',
        'progress.c',
        'removal.c',
        'repository.c',
        'send.c',
        'sender.c',
        'walk.c',
)
client_dependencies += [copy_parts]

unit_tests += [['copy', [copy_parts]]]
