core_sources += files('cache.c', 'setup.c')
