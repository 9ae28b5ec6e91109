# What -Dleak_checks=true links into sbxd, the gate and the broker. Every other build gets nothing.
daemon_leak_checks = []
gate_leak_checks = []
broker_leak_checks = []
if get_option('leak_checks')
        if not get_option('b_sanitize').contains('address')
                error('leak_checks needs -Db_sanitize=address,undefined')
        endif
        checker = declare_dependency(sources: files('checker.c'), dependencies: dependency('threads'))
        daemon_leak_checks = declare_dependency(sources: files('daemon.c'), dependencies: checker,
                                                link_args: '-Wl,--wrap=pidfd_send_signal')
        gate_leak_checks = declare_dependency(sources: files('gate.c'), dependencies: checker,
                                              link_args: '-Wl,--wrap=seccomp_load')
        broker_leak_checks = declare_dependency(sources: files('broker.c'), dependencies: checker)
endif
