"""The administrator's sbxd.yaml, and what doctor says of the host."""
import contextlib
import os
import re
import shutil

import pytest

from harness import SOURCE, run


def resources(user, *settings):
    user.ctl("create", "sample", "--no-workspace", *settings)
    shown = user.json("show", "sample")
    user.ctl("rm", "-f", "sample")
    return shown["cpus"], shown["memory_bytes"] >> 20, shown["disk_limit_bytes"] >> 30


def doctor(user):
    return {check["name"]: check for check in user.json("doctor", check=False)["checks"]}


def test_without_settings_a_sandbox_gets_the_defaults(alice):
    assert resources(alice) == (min(2, os.cpu_count()), 2048, 20)


@pytest.mark.parametrize("config", [
    "defaults:\n  cpus: 1\n  memory: 512M\n  disk: 3G\n",
    "\ufeff# From Windows\r\ndefaults:\r\n    cpus: '1'  \r\n    memory: 0.5 GB\r\n    disk: \"3GiB\"\r\nproxy:\r\n",
    "---\ndefaults: {cpus: 1, memory: 536870912, disk: 3g}".encode("utf-16"),
    "limits: &small {cpus: 1, memory: 512m, disk: 3G}\ndefaults: *small",
    "limits: {cpus: 1, memory: 512m, disk: 3G}",
], ids=["plain", "windows", "utf-16", "alias", "limits-alone"])
def test_defaults_are_read_however_the_file_is_written(make_daemon, config):
    assert resources(make_daemon(config).user("alice")) == (1, 512, 3)


def test_limits_bound_what_a_user_may_ask_for(make_daemon):
    user = make_daemon("limits: {memory: 1G}").user("alice")
    assert resources(user, "--memory", "1G")[1] == 1024
    refused = user.ctl("create", "large", "--no-workspace", "--memory", "1025M", check=False)
    assert refused.returncode != 0 and "1 GiB" in refused.stderr


def test_socket_group_says_who_is_admitted(make_daemon):
    daemon = make_daemon("socket_group: team")
    assert daemon.user("alice").json("ls") == []
    with pytest.raises(PermissionError):
        daemon.user("bob").rpc()


@pytest.mark.parametrize("config, words", [
    ("# comment\nmirrror: http://m.test", [":2: mirrror: unknown field", "Did you mean 'mirror'?"]),
    ("defaults:\n  cpus: 1\n  memory: lots", [":3: defaults.memory: 'lots' is not a size", "4G"]),
    ("defaults:\n  memory: 4096", [":2: defaults.memory: must be at least 256 MiB"]),
    ("defaults: {disk: 9G}\nlimits: {disk: 8G}", [":1: defaults.disk: is more than limits.disk"]),
    ("accelerator: kmv", [":1: accelerator", "kvm"]),
    ("idle_timeout: 1h\nidle_timeout: 2h", [":2: idle_timeout is set already, on line 1"]),
    ("defaults:\n\tcpus: 1", [":2: ", "not tabs"]),
    ("packages:\n- htop\n- make; id", [":3: packages[1]", "not the name of a Debian package"]),
    ("packages: [sudo-]", [":1: packages[0]"]),
    ("ca_files: [ca.pem]", [":1: ca_files[0]", "not an absolute path"]),
    ("proxy: me:hunter2@proxy.test:3128", [":1: proxy: must start with http://"]),
    ("mirror: http://me:hunter2/x@m.test", [":1: mirror", "%2F"]),
    ("uid_range: {first: 1000}", [":1: uid_range.first: must be at least"]),
    ("uid_range: {first: 2147483647}", [":1: uid_range: must end at or below"]),
    ("libvirt_uri: qemu+ssh://other.test/system", [":1: libvirt_uri", "on this host"]),
    ("#" * 300_000, [" is larger than"]),
], ids=lambda value: value[:20] if isinstance(value, str) else "")
def test_a_bad_setting_stops_sbxd_and_is_named_with_its_line(make_daemon, config, words):
    daemon = make_daemon(config, start=False)
    result = run(daemon.command(), check=False)
    assert result.returncode != 0 and not daemon.socket.exists()
    assert f"{daemon.config}{words[0]}" in result.stderr
    assert all(word in result.stderr for word in words) and "hunter2" not in result.stderr


def test_a_named_settings_file_must_exist(make_daemon):
    daemon = make_daemon(start=False)
    daemon.config.unlink()
    result = run(daemon.command(), check=False)
    assert result.returncode != 0 and str(daemon.config) in result.stderr


def test_the_examples_in_the_manual_are_accepted(make_daemon):
    examples = re.findall(r"```yaml\n(.*?)```", (SOURCE / "docs/settings.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert make_daemon(example).user("root").json("ls") == []


def test_doctor_passes_a_host_that_has_everything(alice):
    assert alice.ctl("doctor").returncode == 0
    checks = doctor(alice)
    assert [checks[name]["status"] for name in ("libvirt", "virtiofsd", "image", "helpers")] == ["ok"] * 4


@contextlib.contextmanager
def hidden(program):
    """Only inside the tests' own mount namespace."""
    path = shutil.which(program)
    run(["mount", "--bind", "/dev/null", path])
    try:
        yield
    finally:
        run(["umount", path])


def test_doctor_names_each_missing_program_and_its_package(make_daemon):
    user = make_daemon("packages: [htop]").user("alice")
    with hidden("qemu-img"), hidden("mmdebstrap"):
        checks = doctor(user)
        assert user.ctl("doctor", check=False).returncode == 1
    assert [name for name in checks if checks[name]["status"] == "failed"] == ["qemu-img", "mmdebstrap"]
    assert "qemu-utils" in checks["qemu-img"]["hint"]


def test_doctor_warns_of_emulation(make_daemon):
    checks = doctor(make_daemon("accelerator: emulation\ntransport: virtio-serial").user("alice"))
    assert checks["accelerator"]["status"] == "warning" and "weaker boundary" in checks["accelerator"]["detail"]
    assert checks["transport"]["detail"] == "virtio-serial"
