client_sources += files('check.c', 'cmd-notify.c', 'desktop.c', 'notifier.c', 'wording.c')
client_dependencies += dependency('libsystemd')
