channel_sources = files('handshake.c', 'link.c', 'stream.c')
