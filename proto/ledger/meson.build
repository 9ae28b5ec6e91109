# Apart from proto, since only sbxd and the guard use it, and it needs the GNU C library.
ledger = declare_dependency(
        link_with: static_library('ledger', 'file.c', 'list.c', 'state.c', dependencies: proto),
        dependencies: proto)

unit_tests += [['ledger', [ledger]]]
