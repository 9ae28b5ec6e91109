core_sources += files('boot.c', 'spare.c')
