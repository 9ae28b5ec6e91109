client_sources += files('login.c', 'personal.c')
