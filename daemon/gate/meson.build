gate_confinement = declare_dependency(sources: files('confine.c', 'seccomp.c'),
                                      dependencies: [proto, dependency('libseccomp', version: '>= 2.5.2')])

executable('sbx-gate', 'attachment.c', 'daemon.c', 'guest.c', 'main.c', 'question.c',
           dependencies: gate_confinement,
           install: true,
           install_dir: helper_dir)
