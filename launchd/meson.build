# launchd does not look under a prefix: each user copies this to ~/Library/LaunchAgents.
agent_bindir = get_option('prefix') / get_option('bindir')
configure_file(input: 'sbx.notify.plist.in',
               output: 'sbx.notify.plist',
               configuration: {'bindir': agent_bindir.replace('&', '&amp;').replace('<', '&lt;')},
               install_dir: get_option('datadir') / 'sbx' / 'launchd')
