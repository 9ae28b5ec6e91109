core_sources += files('cache-size.c', 'cache.c', 'copy.c', 'setup.c')
