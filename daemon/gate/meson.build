libseccomp = dependency('libseccomp', version: '>= 2.5.2')

# Each subfolder appends to these.
gate_sources = files('attachment.c', 'confine.c', 'daemon.c', 'guest.c', 'port.c', 'question.c', 'seccomp.c')
gate_dependencies = [proto, confine, libseccomp]
subdir('monitor')
subdir('http')
subdir('credentials')
subdir('net')

gate = declare_dependency(link_with: static_library('gate', gate_sources, dependencies: gate_dependencies),
                          dependencies: gate_dependencies)

executable('sbx-gate', 'main.c', dependencies: [gate, gate_leak_checks], install: true, install_dir: helper_dir)

unit_tests += [['gate', [gate]], ['net-connections', [gate]], ['net-parsers', [gate]]]
