# Neovim loads this by itself if the prefix is /usr or /usr/local.
install_subdir('nvim', strip_directory: true, install_mode: 'rw-r--r--',
               install_dir: get_option('datadir') / 'nvim' / 'site' / 'pack' / 'sbx' / 'start' / 'sbx')
