core_sources += files('listener.c', 'port.c')
