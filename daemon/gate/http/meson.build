# Debian 13 has llhttp as a library. Debian 12 has only its sources, in node-llhttp.
llhttp = dependency('libllhttp', version: '>= 8.1', required: false)
if not llhttp.found() and cc.has_header('llhttp.h')
        llhttp = cc.find_library('llhttp', required: false)
endif
if not llhttp.found()
        if not import('fs').exists('/usr/share/llhttp/llhttp.c')
                error('llhttp is missing: install libllhttp-dev, or node-llhttp on Debian 12')
        endif
        llhttp_headers = declare_dependency(
                include_directories: include_directories('/usr/share/include/llhttp', is_system: true),
                compile_args: '-DLLHTTP_STRICT_MODE=1')
        llhttp = declare_dependency(
                link_with: static_library('llhttp',
                                          '/usr/share/llhttp/api.c',
                                          '/usr/share/llhttp/http.c',
                                          '/usr/share/llhttp/llhttp.c',
                                          c_args: '-w',
                                          dependencies: llhttp_headers),
                dependencies: llhttp_headers)
endif

nghttp2 = dependency('libnghttp2', version: '>= 1.43')
# Distributions have added this to older versions.
if cc.has_function('nghttp2_option_set_stream_reset_rate_limit', prefix: '#include <nghttp2/nghttp2.h>',
                   dependencies: nghttp2)
        nghttp2 = declare_dependency(compile_args: '-DHAVE_NGHTTP2_RESET_LIMIT', dependencies: nghttp2)
endif

gate_head = declare_dependency(sources: files('head.c'), dependencies: proto)

# These call credentials/exchange.h, which their unit test and fuzzer fill in themselves.
gate_http_sources = files(
        'certificate.c',
        'head.c',
        'http1.c',
        'http2-stream.c',
        'http2.c',
        'opening.c',
        'proxy.c',
        'reader.c',
        'request.c',
        'tls.c',
        'wire.c',
)
gate_http_dependencies = [proto, gate_monitor, llhttp, nghttp2, dependency('openssl', version: '>= 3.0')]
gate_http = declare_dependency(link_with: static_library('gate-http', gate_http_sources,
                                                         dependencies: gate_http_dependencies),
                               dependencies: gate_http_dependencies)

gate_dependencies += gate_http
unit_tests += [['http1', [gate_http]], ['http2', [gate_http]], ['http-tls', [gate_http]]]
