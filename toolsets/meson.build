install_data('aws.yaml', 'c.yaml', 'docker.yaml', 'gh.yaml', 'go.yaml', 'jdk.yaml', 'node.yaml', 'python.yaml',
             'ripgrep.yaml', 'rust.yaml', 'systemd.yaml', 'build-step',
             install_dir: helper_dir / 'toolsets')
