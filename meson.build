project('sbxd', 'c',
        version: '0.1.0',
        meson_version: '>= 0.61',
        default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'])

cc = meson.get_compiler('c')
helper_dir = 'libexec' / 'sbx'

for_macos = host_machine.system() == 'darwin'
if get_option('daemon') and host_machine.system() != 'linux'
        error('sbxd needs Linux. Build only sbxctl, with -Ddaemon=false.')
endif

add_project_arguments(
        for_macos ? '-D_DARWIN_C_SOURCE' : '-D_GNU_SOURCE',
        '-DSBX_VERSION="@0@"'.format(meson.project_version()),
        cc.get_supported_arguments(
                '-Wno-unused-parameter',
                '-Wno-missing-field-initializers',
                '-Wformat=2',
                '-Wno-format-nonliteral',
                '-Wno-format-truncation',
                '-Wno-string-concatenation', # Clang takes a migration of two statements for a missing comma
                '-Wimplicit-fallthrough',
                '-Wmissing-prototypes',
                '-Wpointer-arith',
                '-Wshadow',
                '-Wstrict-prototypes',
                '-Wundef',
                '-Wvla',
                '-Wwrite-strings',
                '-fstack-protector-strong',
                for_macos ? [] : '-fstack-clash-protection'),
        language: 'c')
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
        add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if not for_macos
        add_project_link_arguments(cc.get_supported_link_arguments('-Wl,-z,relro,-z,now'), language: 'c')
endif

top_include = include_directories('.')
libevent = dependency('libevent_core', version: '>= 2.1')
jansson = dependency('jansson', version: '>= 2.13')

# Each folder appends [name, dependencies] for its tests/unit/test-NAME.c.
unit_tests = []

subdir('proto')
subdir('client')
if get_option('daemon')
        subdir('guest-agent')
        subdir('tests/sanitizer')
        subdir('daemon')
        subdir('agents')
        subdir('toolsets')
        subdir('tests/fuzz')
endif
subdir(for_macos ? 'launchd' : 'systemd')
subdir('tests/unit')
