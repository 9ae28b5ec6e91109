personal_dependencies = [proto, lazy_libraries['crypto'], dependency('libevent_extra')]

# The parts that the unit tests call. They need no sbxd and no terminal.
personal_parts = declare_dependency(
        link_with: static_library('personal',
                                  'bundle.c',
                                  'encoding.c',
                                  'git-identity.c',
                                  'home.c',
                                  'npmrc.c',
                                  'pin.c',
                                  'strip-names.c',
                                  'strip-settings.c',
                                  'strip-text.c',
                                  dependencies: personal_dependencies),
        dependencies: personal_dependencies)

client_sources += files(
        'agent-lookup.c',
        'browser.c',
        'deliver.c',
        'login.c',
        'personal.c',
        'record.c',
        'registries.c',
        'sign-in.c',
)
client_dependencies += [personal_parts]

unit_tests += [['personal', [personal_parts]]]
