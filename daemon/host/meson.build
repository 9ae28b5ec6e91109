host_sources = files(
        'apt-mirror.c',
        'bounded-log.c',
        'broker.c',
        'cache-folder.c',
        'connection.c',
        'disk-set.c',
        'disks.c',
        'domain.c',
        'doctor.c',
        'files.c',
        'folder.c',
        'host.c',
        'hypervisor.c',
        'image-build.c',
        'image-draft.c',
        'image-log.c',
        'image-recipe.c',
        'image-use.c',
        'image.c',
        'initrd.c',
        'kept-root.c',
        'ledger.c',
        'order.c',
        'process.c',
        'reconcile.c',
        'share.c',
        'snapshots.c',
        'spare-disks.c',
        'virtiofsd.c',
        'vm-channel.c',
        'vm-network.c',
        'vm-power.c',
        'vm-record.c',
        'vm.c',
        'vsock-listeners.c',
)

host_dependencies = [
        proto,
        dependency('libcrypto'),
        dependency('libvirt', version: '>= 8.0'),
        dependency('libvirt-qemu'),
        dependency('libxml-2.0'),
        dependency('threads'),
]

host = declare_dependency(
        link_with: static_library('host', host_sources, dependencies: host_dependencies),
        dependencies: host_dependencies)

install_data('image-build-core', install_dir: helper_dir, install_mode: 'rwxr-xr-x')
unit_tests += [['image', [host]]]

# The helpers are built from the few sources that they need, so that none loads libvirt.
executable('sbx-log', 'sbx-log/main.c', 'bounded-log.c',
           dependencies: confine,
           install: true,
           install_dir: helper_dir)

executable('sbx-net', 'sbx-net/main.c', 'sbx-net/steering.c', 'sbx-net/tap.c',
           dependencies: [confine, dependency('libnftables'), dependency('libnl-route-3.0', include_type: 'system')],
           install: true,
           install_dir: helper_dir)

executable('sbx-share',
           'sbx-share/child.c', 'sbx-share/credentials.c', 'sbx-share/guard.c', 'sbx-share/main.c',
           'sbx-share/resolve.c', 'sbx-share/serve.c', 'sbx-share/view.c',
           'bounded-log.c', 'files.c', 'order.c', 'virtiofsd.c',
           dependencies: [confine, dependency('libcap')],
           install: true,
           install_dir: helper_dir)

unit_tests += [['host', [host]]]
