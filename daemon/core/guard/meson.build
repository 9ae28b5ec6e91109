core_sources += files('connection.c', 'methods.c', 'policy.c', 'write-request.c')
core_sources += files('changes.c') + ledger_sources
