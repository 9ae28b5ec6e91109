gate_monitor = declare_dependency(
        link_with: static_library('gate-monitor', 'consent.c', 'meter.c', dependencies: proto),
        dependencies: proto)

gate_dependencies += gate_monitor
