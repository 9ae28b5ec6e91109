libseccomp = dependency('libseccomp', version: '>= 2.5.2')

gate_library = static_library('gate', 'attachment.c', 'confine.c', 'daemon.c', 'guest.c', 'question.c', 'seccomp.c',
                              dependencies: [proto, libseccomp])
gate = declare_dependency(link_with: gate_library, dependencies: [proto, libseccomp])

executable('sbx-gate', 'main.c', dependencies: gate, install: true, install_dir: helper_dir)

unit_tests += [['gate', [gate]]]
