# These draw nothing and ask sbxd nothing, so the unit tests call them.
ui_parts = files('field.c', 'form.c', 'form-settings.c', 'input.c', 'page.c')

client_sources += ui_parts + files('actions.c',
                                   'cmd-ui.c',
                                   'confirm.c',
                                   'dashboard.c',
                                   'detail.c',
                                   'feed.c',
                                   'jobs.c',
                                   'overview.c',
                                   'question.c',
                                   'reader.c',
                                   'review.c',
                                   'screen.c',
                                   'scroll.c',
                                   'task.c',
                                   'wizard.c',
                                   'work.c')
client_dependencies += dependency('ncursesw')

unit_tests += [['dashboard', [client_parts, catalogue_parts,
                              link_parts, declare_dependency(sources: ui_parts)]]]
