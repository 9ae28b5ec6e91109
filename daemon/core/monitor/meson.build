core_sources += files(
        'chain.c',
        'events.c',
        'judge.c',
        'monitor.c',
        'orders.c',
        'question.c',
        'remotes.c',
        'rules.c',
        'settings.c',
        'tally.c',
)

install_data('monitor.yaml', install_dir: helper_dir)
monitor_rules_path = declare_dependency(
        compile_args: '-DSHIPPED_RULES="@0@"'.format(meson.current_source_dir() / 'monitor.yaml'))
