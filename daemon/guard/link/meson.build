guard_link_sources = files('link.c', 'report.c')
guard_sources += guard_link_sources
unit_tests += [['guard-link', [declare_dependency(sources: guard_link_sources, dependencies: proto)]]]
