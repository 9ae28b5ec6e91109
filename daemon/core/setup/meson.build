core_sources += files('cache-size.c', 'cache.c', 'setup.c')
