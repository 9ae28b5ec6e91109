core_sources += files('clock.c', 'pause.c', 'quota-settings.c', 'quota.c', 'use.c')
