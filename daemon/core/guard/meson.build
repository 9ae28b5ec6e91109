core_sources += files('connection.c', 'methods.c', 'policy.c', 'write-request.c', '../../host/ledger.c')
