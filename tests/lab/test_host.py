"""What quickstart leaves on a host with systemd, KVM and vsock, and who can reach it."""
import re
import shlex

from harness import wait_for

QEMU = "qemu-system-x86"
# Prints whether the guest at this address hangs up on a caller from this port.
DIAL = """
import ctypes, errno, socket, sys
address, port = map(int, sys.argv[1:])
with socket.socket(socket.AF_VSOCK) as caller:
    caller.bind((socket.VMADDR_CID_ANY, port or socket.VMADDR_PORT_ANY))
    # Python takes only a number for SO_VM_SOCKETS_CONNECT_TIMEOUT, and the kernel only a time.
    assert ctypes.CDLL(None).setsockopt(caller.fileno(), socket.AF_VSOCK, 6, (60).to_bytes(16, "little"), 16) == 0
    try:
        caller.connect((address, 700))
        caller.sendall(b"\\377sbx-channel\\376\\1\\1" + b"n" * 64)
        print("answered" if caller.recv(1) else "hung up")
    except OSError as error:
        assert isinstance(error, ConnectionError) or error.errno == errno.ENOTCONN, error
        print("hung up")
"""
LISTEN = """
import socket
listener = socket.socket(socket.AF_VSOCK)
listener.bind((socket.VMADDR_CID_ANY, 5005))
listener.listen()
input("listening")
"""


def python(program, *args):
    return shlex.join(["python3", "-c", program, *map(str, args)])


def doctor(user):
    return {check["name"]: check for check in user.json("doctor", check=False)["checks"]}


def test_quickstart_needs_no_further_package_and_no_emulation(host):
    assert "sbxd.service" in host.quickstart_output
    assert "installing" not in host.quickstart_output and "emulat" not in host.quickstart_output


def test_the_guest_runs_under_kvm_and_is_reached_over_vsock(host, box):
    [qemu] = host.pids(QEMU)
    files = host.root.sh(f"readlink /proc/{qemu}/fd/*").stdout.split()
    assert "anon_inode:kvm-vcpu:0" in files and "/dev/vhost-vsock" in files
    assert "sbx-gate" in host.root.sh("ss --vsock --processes state established").stdout
    assert box.sh("dmesg | grep -c 'Hypervisor detected: KVM'; ls /dev/vport* 2>/dev/null; grep -cw svm /proc/cpuinfo",
                  root=True, check=False).stdout == "1\n0\n"


def test_qemu_belongs_to_the_chosen_driver_and_has_no_privileges(host, box):
    [qemu] = host.pids(QEMU)
    status, command = host.root.sh(f"cat /proc/{qemu}/status /proc/{qemu}/cmdline").stdout.rsplit("\n", 1)
    assert ("/var/lib/libvirt/" in command) == (host.driver == "system")
    assert re.search(r"Uid:\t19\d{8}\t", status) and "CapPrm:\t0000000000000000" in status and "Seccomp:\t2" in status
    if host.driver == "system":
        assert "libvirtd" in host.root.sh("cat /proc/$(pgrep -x libvirtd)/attr/current").stdout


def test_the_socket_admits_an_open_terminal_of_the_installer_and_nobody_else(host):
    assert "sbx" not in host.alice.sh("id -nG").stdout.split()
    assert "project" in host.alice.ctl("ls").stdout
    assert "may not use the socket" in host.bob.ctl("ls", check=False).stderr


def test_only_root_can_talk_to_a_guest_over_vsock(host, box):
    [qemu] = host.pids(QEMU)
    address = re.search(r'"guest-cid":(\d+)', host.root.sh(f"cat /proc/{qemu}/cmdline").stdout)[1]
    port = 1022 if ":1023" in host.root.sh("ss --vsock --no-header").stdout else 1023
    # Or sbxd would dial again at once, and push out even a caller whom the guest has accepted.
    host.root.sh("systemctl kill --kill-whom=main --signal=STOP sbxd")
    try:
        assert host.bob.sh(python(DIAL, address, 0)).stdout == "hung up\n"
        assert "PermissionError" in host.bob.sh(python(DIAL, address, port), check=False).stderr
        assert host.root.sh(python(DIAL, address, port)).stdout == "answered\n"
    finally:
        host.root.sh("systemctl kill --kill-whom=main --signal=CONT sbxd")
    # That took the channel from sbxd, which dials again.
    wait_for(lambda: box.sh("true", check=False).returncode == 0)


def test_doctor_finds_nothing_wrong_but_a_vsock_listener(host, alice, box):
    checks = doctor(alice)
    assert [check for check in checks.values() if check["status"] != "ok"] == []
    assert [checks[name]["detail"] for name in ("accelerator", "transport")] == ["KVM", "vsock"]
    with host.bob.spawn(python(LISTEN)) as listener:
        listener.expect("listening")
        check = doctor(alice)["vsock listeners"]
    assert check["status"] == "warning" and check["detail"].endswith(": 5005") and "virtio-serial" in check["hint"]
