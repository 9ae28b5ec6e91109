guard_sources += files('link.c', 'report.c')
