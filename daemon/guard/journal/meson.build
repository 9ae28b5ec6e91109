guard_sources += files('elsewhere.c', 'files.c', 'history.c', 'ignore.c', 'journal.c', 'loss.c', 'objects.c',
                       'record.c', 'repo.c', 'summary.c', 'tracked.c') + ledger_sources
guard_dependencies += [dependency('libgit2', version: '>= 1.1')]
