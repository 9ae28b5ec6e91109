core_sources += files('connection.c', 'methods.c', 'policy.c', 'write-request.c')
