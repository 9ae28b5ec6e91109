git_settings = declare_dependency(
        link_with: static_library('git-settings', 'git-harmless.c', 'git-settings.c', dependencies: proto),
        dependencies: proto)
unit_tests += [['protect', [git_settings]]]

guard_dependencies += git_settings
guard_sources += files(
        'alias.c',
        'judge.c',
        'move.c',
        'places.c',
        'policy.c',
        'question.c',
        'role.c',
        'secret.c',
        'source.c',
        'stage.c',
        'tree.c',
)
