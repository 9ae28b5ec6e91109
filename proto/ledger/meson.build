# Apart from proto, since only sbxd and the guard use it, and it needs the GNU C library.
ledger_sources = files('file.c', 'list.c', 'state.c')

unit_tests += [['ledger', [declare_dependency(sources: ledger_sources, dependencies: proto)]]]
