gate_dns_sources = files('dns.c')
gate_sniff_sources = files('sniff.c')

gate_sources += gate_dns_sources + gate_sniff_sources + files(
        'connection.c',
        'names.c',
        'network.c',
        'policy.c',
        'report.c',
        'resolver.c',
        'splice.c',
)
