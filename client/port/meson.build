configure_file(input: 'sshd.sh', output: 'sshd.sh.inc', capture: true,
               command: ['sed', '-f', files('../copy/embed.sed'), '@INPUT@'])

client_sources += files('cmd-port.c', 'ssh-config.c', 'ssh-keys.c', 'ssh-proxy.c', 'stream.c')
