core_sources += files('capture.c', 'clone.c', 'restore.c', 'snapshot.c')
