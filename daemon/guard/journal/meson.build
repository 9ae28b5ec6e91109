guard_sources += files('files.c', 'history.c', 'ignore.c', 'journal.c', 'loss.c', 'objects.c', 'record.c', 'repo.c',
                       'summary.c')
guard_dependencies += [ledger, dependency('libgit2', version: '>= 1.1')]
