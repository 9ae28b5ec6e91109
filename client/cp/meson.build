configure_file(input: 'guest.sh', output: 'guest.sh.inc', capture: true,
               command: ['sed', '-f', files('../copy/embed.sed'), '@INPUT@'])

client_sources += files('cmd-cp.c', 'download.c', 'place.c', 'sift.c', 'transfer.c', 'unpack.c', 'upload.c')
