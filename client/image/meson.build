client_sources += files('change.c', 'cmd-image.c', 'notice.c')
