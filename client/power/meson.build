client_sources += files('cmd-power.c', 'use.c')
