# Apart from proto, since it needs Linux.
confine_dependencies = [proto, dependency('libseccomp')]
confine = declare_dependency(link_with: static_library('confine', 'confine.c', dependencies: confine_dependencies),
                             dependencies: confine_dependencies)
