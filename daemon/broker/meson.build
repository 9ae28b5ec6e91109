broker_sources = files(
        'address.c',
        'check.c',
        'command.c',
        'connect.c',
        'dial-call.c',
        'dial.c',
        'forward.c',
        'interfaces.c',
        'job.c',
        'oauth.c',
        'program.c',
        'relay.c',
        'resolve.c',
        'route.c',
        'trace.c',
        'transfer.c',
        'tunnel.c',
)
subdir('mcp')
broker_dependencies = [
        proto,
        llhttp,
        dependency('libcurl', version: '>= 7.80'),
        dependency('openssl', version: '>= 3.0'),
        dependency('threads'),
]
broker = declare_dependency(link_with: static_library('broker', broker_sources, dependencies: broker_dependencies),
                            dependencies: broker_dependencies)

executable('sbx-broker', 'confine.c', 'main.c', 'methods.c',
           dependencies: [broker, dependency('libcap'), broker_leak_checks],
           install: true,
           install_dir: helper_dir)

unit_tests += [['broker', [broker]], ['broker-dial', [broker]], ['broker-mcp', [broker]], ['broker-work', [broker]]]
