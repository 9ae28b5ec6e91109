client_sources += files('cmd-image.c', 'notice.c')
