client_sources += files('cmd-port.c', 'stream.c')
