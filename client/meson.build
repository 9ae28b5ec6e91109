# The parts that the unit tests call. They need no sbxd and no terminal.
client_parts = declare_dependency(
        link_with: static_library('client',
                                  'filter.c',
                                  'filter-policy.c',
                                  'keys.c',
                                  dependencies: proto),
        dependencies: proto)

executable('sbxctl',
           'attach.c',
           'cmd-audit.c',
           'cmd-folder.c',
           'cmd-help.c',
           'cmd-host.c',
           'cmd-listing.c',
           'cmd-run.c',
           'cmd-sandbox.c',
           'cmd-session.c',
           'command.c',
           'describe.c',
           'link.c',
           'lookup.c',
           'main.c',
           'menu.c',
           'notice.c',
           'print.c',
           'relay-input.c',
           'relay-output.c',
           'settings.c',
           'terminal.c',
           'watch.c',
           'worktree.c',
           'writer.c',
           dependencies: [client_parts, dependency('threads')],
           install: true)

unit_tests += [['terminal-filter', [client_parts]], ['terminal-keys', [client_parts]]]
