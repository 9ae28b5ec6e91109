subdir('gate')
subdir('broker')
subdir('guard')
subdir('host')

store_dependencies = [proto, dependency('sqlite3', version: '>= 3.35')]
store = declare_dependency(
        link_with: static_library('store',
                                  'store/acceptances.c',
                                  'store/audit.c',
                                  'store/database.c',
                                  'store/migrations.c',
                                  'store/monitor.c',
                                  'store/network.c',
                                  'store/ports.c',
                                  'store/sandboxes.c',
                                  'store/soundness.c',
                                  'store/tools.c',
                                  dependencies: store_dependencies),
        dependencies: store_dependencies)

core_sources = files(
        'core/acceptance.c',
        'core/adopt.c',
        'core/audit.c',
        'core/authority.c',
        'core/broker.c',
        'core/config.c',
        'core/daemon.c',
        'core/folder-policy.c',
        'core/folder-request.c',
        'core/gate-methods.c',
        'core/grant-plan.c',
        'core/grant-share.c',
        'core/grant.c',
        'core/images.c',
        'core/lifecycle.c',
        'core/link.c',
        'core/machine.c',
        'core/network-connect.c',
        'core/network-policy.c',
        'core/network-request.c',
        'core/network.c',
        'core/preset.c',
        'core/remedy.c',
        'core/reload.c',
        'core/request.c',
        'core/rule-list.c',
        'core/sandbox-settings.c',
        'core/sandbox-setup.c',
        'core/sandbox-view.c',
        'core/sandbox.c',
        'core/seal.c',
        'core/secret-catalogue.c',
        'core/secret-value.c',
        'core/secret.c',
        'core/session.c',
        'core/start.c',
        'core/task.c',
        'core/trust.c',
)
subdir('core/agent')
subdir('core/guard')
subdir('core/image')
subdir('core/monitor')
subdir('core/port')
subdir('core/power')
subdir('core/setup')
subdir('core/snapshot')
subdir('core/spare')
subdir('core/tool')
core = declare_dependency(
        link_with: static_library('core', core_sources, dependencies: [host, store, yaml_settings]),
        dependencies: [host, store, yaml_settings])

api_sources = files(
        'api/acceptance.c',
        'api/agent.c',
        'api/audit.c',
        'api/daemon.c',
        'api/grant.c',
        'api/image.c',
        'api/mcp.c',
        'api/monitor.c',
        'api/port.c',
        'api/power.c',
        'api/request.c',
        'api/rule.c',
        'api/sandbox.c',
        'api/secret.c',
        'api/server.c',
        'api/session.c',
        'api/snapshot.c',
)

executable('sbxd', 'main.c', 'places.c', api_sources,
           dependencies: [core, dependency('libsystemd'), daemon_leak_checks],
           install: true)

unit_tests += [['agent-definition', [core]], ['folder-policy', [core]], ['store', [core]], ['task', [core]]]
unit_tests += [['remedy', [core]], ['rule-list', [core]], ['seal', [core]], ['secret-catalogue', [core]]]
unit_tests += [['monitor', [core, monitor_rules_path]], ['tool-policy', [core]]]

configure_file(input: 'sbxd.8.in',
               output: 'sbxd.8',
               configuration: {'version': meson.project_version()},
               install_mode: 'rw-r--r--',
               install_dir: get_option('mandir') / 'man8')
