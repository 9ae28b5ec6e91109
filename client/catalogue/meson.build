# These only read files, so the unit tests call them.
catalogue_parts = declare_dependency(
        link_with: static_library('catalogue',
                                  'catalogue-file.c',
                                  'profile.c',
                                  'profile-merge.c',
                                  'remote.c',
                                  'survey.c',
                                  'untrusted.c',
                                  dependencies: yaml_settings),
        dependencies: yaml_settings)

client_sources += files('acceptance.c', 'catalogue.c', 'project.c', 'proposal.c')
client_dependencies += [catalogue_parts, lazy_libraries['crypto']]

unit_tests += [['catalogue', [catalogue_parts]], ['proposal', [catalogue_parts]]]
