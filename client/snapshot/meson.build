client_sources += files('cmd-snapshot.c')
