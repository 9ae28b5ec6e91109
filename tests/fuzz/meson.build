# config reads the agents and the monitor's rules where an installed sbxd finds them.
without_apt = declare_dependency(compile_args: '-DHELPER_DIR="@0@"'.format(meson.current_source_dir() / 'helpers'),
                                 link_args: '-Wl,--wrap=apt_mirrors_find')

# [NAME, sources, dependencies] for each fuzz-NAME.c. Its first inputs are the files in seeds/NAME.
fuzzers = [
        ['catalogue', [], [catalogue_parts]],
        ['channel', [], [proto]],
        ['config', [], [core, without_apt]],
        ['dns', gate_dns_sources, [proto]],
        ['echo', [], [gate_credentials, gate_head]],
        ['forward', [], [broker]],
        ['git-settings', [], [git_settings]],
        ['http', [], [gate_http]],
        ['mcp', [], [broker]],
        ['protocol', api_sources, [core]],
        ['request', [], [gate_credentials, gate_head]],
        ['returned', [], [copy_parts]],
        ['sniff', gate_sniff_sources, [proto]],
        ['toml', [], [mcp_client_parts]],
]

fuzz_targets = []
foreach fuzzer : fuzzers
        name = 'fuzz-' + fuzzer[0]
        if get_option('fuzzers')
                fuzz_targets += executable(name, name + '.c', fuzzer[1],
                                           dependencies: fuzzer[2],
                                           link_args: '-fsanitize=fuzzer')
        else
                # Never built. It tells clang-tidy how the file is compiled.
                static_library(name, name + '.c', dependencies: fuzzer[2], build_by_default: false)
        endif
endforeach
if get_option('fuzzers')
        alias_target('fuzzers', fuzz_targets)
endif
