# One static program, since it starts in an initramfs and outlives upgrades of the guest's libraries. Sanitizers
# cannot be linked statically, so it has its own build of proto.
agent_testable_sources = files('block.c', 'certificate.c', 'etc.c', 'forge.c', 'keystore.c', 'locals/pattern.c',
                               'modes.c', 'ring.c', 'screen.c')
# For base64.
resolv = declare_dependency(link_args: '-lresolv')

# libevent can resolve names, which the agent never asks of it, and a static C library cannot do without NSS modules.
agent_link_args = ['-static']
foreach symbol : ['getaddrinfo', 'getprotobynumber', 'getservbyname']
        agent_link_args += '-Wl,--wrap=@0@,--defsym=__wrap_@0@=abort'.format(symbol)
endforeach

subdir('mcp')

executable('sbx-agent',
           agent_mcp_sources,
           agent_testable_sources,
           proto_sources,
           files(
                   'account.c',
                   'activity.c',
                   'boot.c',
                   'call.c',
                   'child.c',
                   'client.c',
                   'commands.c',
                   'console.c',
                   'disk.c',
                   'docker.c',
                   'folders.c',
                   'inodes.c',
                   'keeper.c',
                   'kept.c',
                   'link.c',
                   'local.c',
                   'locals/cover.c',
                   'locals/locals.c',
                   'locals/search.c',
                   'locals/stand-in.c',
                   'locals/store.c',
                   'locals/watcher.c',
                   'machine.c',
                   'main.c',
                   'managed.c',
                   'modules.c',
                   'mountpoint.c',
                   'mounts.c',
                   'network.c',
                   'port.c',
                   'session.c',
                   'snapshot.c',
                   'spare.c',
                   'spawn.c',
                   'status.c',
                   'systemd.c',
                   'tree.c',
                   'trust.c',
                   'view.c',
                   'wake.c',
           ),
           include_directories: top_include,
           dependencies: [dependency('libevent_core', static: true),
                          dependency('jansson', static: true),
                          dependency('libmd', static: true),
                          dependency('vterm', static: true),
                          resolv],
           link_args: agent_link_args,
           pie: false,
           override_options: ['b_sanitize=none', 'b_pie=false'],
           install: true,
           install_dir: helper_dir)

unit_tests += [['agent', [proto, declare_dependency(sources: agent_testable_sources,
                                                    dependencies: [dependency('libmd'), dependency('vterm'), resolv])]]]
