# The parts that the unit tests call. They need no sbxd and no terminal.
client_parts = declare_dependency(
        link_with: static_library('client',
                                  'filter.c',
                                  'filter-policy.c',
                                  'hidden-files.c',
        'keys.c',
                                  dependencies: proto),
        dependencies: proto)

# The folders below add to these.
client_sources = []
client_dependencies = []
subdir('lazy')
subdir('catalogue')
subdir('copy')
subdir('cp')
subdir('help')
subdir('image')
subdir('personal')
subdir('editors')
subdir('mcp')
subdir('notify')
subdir('port')
subdir('power')
subdir('remote')
subdir('snapshot')
subdir('ui')

sbxctl = executable(
           'sbxctl',
           client_sources,
           'attach.c',
           'choice.c',
           'cmd-audit.c',
           'cmd-catalogue.c',
           'cmd-folder.c',
           'cmd-help.c',
           'cmd-host.c',
           'cmd-listing.c',
           'cmd-monitor.c',
           'cmd-network.c',
           'cmd-request.c',
           'cmd-run.c',
           'cmd-sandbox.c',
           'cmd-secret.c',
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
           'secret-input.c',
           'settings.c',
           'terminal.c',
           'watch.c',
           'worktree.c',
           'writer.c',
           dependencies: [client_parts, client_dependencies, dependency('threads')],
           install: true)

# sbxctl writes its own man page, so a build for another system has none.
if meson.can_run_host_binaries()
        custom_target('sbxctl.1',
                      output: 'sbxctl.1',
                      command: [sbxctl, '--host=', 'help', 'manual'],
                      capture: true,
                      install: true,
                      install_mode: 'rw-r--r--',
                      install_dir: get_option('mandir') / 'man1')
endif

unit_tests += [['terminal-filter', [client_parts]], ['terminal-keys', [client_parts]]]
