git_settings_sources = files('git-harmless.c', 'git-settings.c')
guard_sources += git_settings_sources + files(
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
