core_sources += files('agent.c', 'definition.c', 'launch.c', 'pin.c')
