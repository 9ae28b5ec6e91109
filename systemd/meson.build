# Under the prefix, whatever it is. systemd looks in /usr and /usr/local by itself.
unit_dir = 'lib' / 'systemd' / 'system'

configure_file(input: 'sbx-notify.service.in',
               output: 'sbx-notify.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir')},
               install_dir: 'lib' / 'systemd' / 'user')
if not get_option('daemon')
        subdir_done()
endif

configure_file(input: 'sbxd.service.in',
               output: 'sbxd.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir')},
               install_dir: unit_dir)
install_data('sbxd.socket', install_dir: unit_dir, install_mode: 'rw-r--r--')
install_data('sysusers.conf', rename: 'sbxd.conf', install_dir: 'lib' / 'sysusers.d', install_mode: 'rw-r--r--')
install_data('tmpfiles.conf', rename: 'sbxd.conf', install_dir: 'lib' / 'tmpfiles.d', install_mode: 'rw-r--r--')
