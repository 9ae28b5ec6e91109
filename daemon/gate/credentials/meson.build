# The pure functions, which need no gate around them.
gate_credentials_sources = files('framing.c', 'mask.c', 'narrow.c', 'sigv4.c', 'swap.c', 'uri.c')
gate_credentials_dependencies = [proto, dependency('libcrypto', version: '>= 3.0')]

gate_credentials = declare_dependency(
        link_with: static_library('gate-credentials', gate_credentials_sources,
                                  dependencies: gate_credentials_dependencies),
        dependencies: gate_credentials_dependencies)
gate_exchange_sources = files('credentials.c', 'exchange.c')

gate_sources += gate_exchange_sources
gate_dependencies += gate_credentials

unit_tests += [
        ['credentials', [gate_credentials, gate_head]],
        ['exchange', [gate_credentials, gate_head, gate_monitor, declare_dependency(sources: gate_exchange_sources)]],
]
