client_sources += files('check.c', 'cmd-notify.c', 'desktop.c', 'notifier.c', 'wording.c')

# Prompts go to the session bus, or without its library to the dialogs of macOS.
session_bus = lazy_libraries['systemd']
dialog_sources = files('desktop-dialog.c', 'osascript.c')
if session_bus.found()
        client_sources += files('desktop-bus.c')
        client_dependencies += session_bus
        # Never built. It tells clang-tidy how the files are compiled.
        static_library('dialog', dialog_sources, dependencies: proto, build_by_default: false)
else
        client_sources += dialog_sources
endif
