description: "systemd, which `init: systemd` adds by itself"
packages: [systemd, systemd-sysv, dbus]
