client_sources += files('complete.c', 'manual.c', 'slot.c')

foreach script : [['sbxctl.bash', 'bash-completion/completions', 'sbxctl'],
                  ['sbxctl.fish', 'fish/vendor_completions.d', 'sbxctl.fish'],
                  ['sbxctl.zsh', 'zsh/site-functions', '_sbxctl']]
        install_data(script[0], rename: script[2], install_dir: get_option('datadir') / script[1],
                     install_mode: 'rw-r--r--')
endforeach
