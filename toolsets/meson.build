install_data([], install_dir: helper_dir / 'toolsets')
