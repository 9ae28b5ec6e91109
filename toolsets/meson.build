install_data('aws.yaml', 'c.yaml', 'docker.yaml', 'gh.yaml', 'go.yaml', 'jdk.yaml', 'node.yaml', 'python.yaml',
             'ripgrep.yaml', 'rust.yaml', 'systemd.yaml', 'build-step',
             install_dir: helper_dir / 'toolsets')

toolsets_source = declare_dependency(compile_args: '-DTOOLSETS_SOURCE="@0@"'.format(meson.current_source_dir()))
unit_tests += [['recipe', [core, toolsets_source]]]
