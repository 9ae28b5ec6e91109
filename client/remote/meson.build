client_sources += files('carrier.c',
                        'cmd-remote.c',
                        'far.c',
                        'forward.c',
                        'forward-record.c',
                        'remote.c',
                        'rendezvous.c',
                        'serve.c',
                        'serve-methods.c',
                        'splice.c',
                        'ssh.c',
                        'uplink.c')

# What a unit test needs in order to have a Link.
link_parts = declare_dependency(
        sources: files('far.c', 'remote.c', 'rendezvous.c', 'ssh.c', '../link.c', '../lookup.c', '../print.c',
                       '../worktree.c'),
        dependencies: [catalogue_parts, personal_parts])
