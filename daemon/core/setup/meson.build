core_sources += files('cache.c', 'copy.c', 'setup.c')
