"""The core image: what it holds, and how its build behaves. tests/run has built the real one already."""
import os
import tempfile
from pathlib import Path

import pytest

from harness import run, wait_for
from mirror import Mirror, make_certificate


@pytest.fixture
def mirror():
    with Mirror() as server:
        yield server


@pytest.fixture
def images():
    folder = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def builder(make_daemon, images):
    """alice, at a daemon with these settings and an empty image folder."""
    return lambda config: make_daemon(config, image_dir=images).user("alice")


def failed_build(user):
    result = user.ctl("image", "build", check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def read_until(process, words):
    assert any(words in line.decode() for line in process.stderr), f"the output ended without {words!r}"


def test_the_image_has_the_everyday_tools(box):
    box.sh("set -e; for tool in bash git curl sudo less ps ip ssh mount modprobe /usr/sbin/sshd; do "
           "PATH=$PATH:/usr/sbin command -v $tool; done; infocmp tmux-256color alacritty")
    assert box.sh(". /etc/os-release; echo $VERSION_CODENAME").stdout == "trixie\n"
    assert box.sh("printf é | LC_ALL=C.UTF-8 wc -m").stdout == "1\n"
    assert box.sh("pgrep sshd", check=False).returncode == 1


def test_the_image_holds_no_identity(daemon, alice):
    name = alice.ctl("image", "build").stdout.strip()

    def look(request):
        return run(["debugfs", "-R", request, daemon.image_dir / name / "root.ext4"]).stdout

    assert "sshd_config" in look("ls /etc/ssh") and "ssh_host_" not in look("ls /etc/ssh")
    assert "passwd" in look("ls /etc") and look("cat /etc/machine-id") == look("cat /etc/hostname") == ""
    assert "trixie" in look("cat /etc/apt/sources.list") and "@" not in look("cat /etc/apt/sources.list")


def test_the_guest_trusts_the_cas_that_the_host_has_added(box):
    trusted = "".join(box.sh("cat /etc/ssl/certs/ca-certificates.crt").stdout.split())
    assert trusted.count("BEGINCERTIFICATE") > 100
    for path in Path("/usr/local/share/ca-certificates").glob("*.crt"):
        for block in path.read_text().split("-----BEGIN CERTIFICATE-----")[1:]:
            assert "".join(block.partition("-----END")[0].split()) in trusted


def test_a_built_image_is_listed_and_used_again(alice, box):
    result = alice.ctl("image", "build")
    assert "Building" not in result.stderr
    [image] = [image for image in alice.json("image", "ls") if image["name"] == result.stdout.strip()]
    assert image["name"] == box.show()["image"]
    assert image["sandboxes"] >= 1 and image["disk_bytes"] > 100 << 20


def test_a_proxy_does_not_change_the_image_but_a_package_does(make_daemon, alice, mirror):
    name = alice.ctl("image", "build").stdout
    assert make_daemon(f"proxy: http://{mirror.address}").user("alice").ctl("image", "build").stdout == name

    checks = make_daemon("packages: [htop]").user("alice").json("doctor")["checks"]
    assert [check["detail"] for check in checks if check["name"] == "image"] == ["the core image is not built yet"]


def test_the_first_start_streams_the_progress_of_the_build(builder, mirror):
    user = builder(f"mirror: http://{mirror.address}/debian")
    user.ctl("create", "first", "--no-workspace")
    mirror.answering.clear()
    with user.popen("start", "first") as start:
        read_until(start, "Reading the package lists")
        wait_for(lambda: mirror.requests)
        assert start.poll() is None
        assert user.json("image", "ls") == []
        mirror.answering.set()
        read_until(start, "cannot build the core image")
        assert start.wait() == 1
    assert user.json("show", "first")["state"] == "stopped"


def test_a_failing_mirror_is_named_without_its_password_and_leaves_nothing(builder, mirror, images):
    user = builder(f"mirror: http://me:hunter%2F2@{mirror.address}/debian")
    message = failed_build(user)
    assert f"http://{mirror.address}/debian" in message and "sbxd.yaml" in message
    assert mirror.requests[0] == ("/debian/dists/trixie/InRelease", "me:hunter/2", "")
    assert "hunter" not in message + user.daemon.log()
    assert list(images.iterdir()) == []
    assert user.daemon.processes() == [user.daemon.pid]

    mirror.requests.clear()
    failed_build(user)
    assert mirror.requests


def test_an_unsigned_mirror_is_refused(builder, mirror):
    mirror.files["/dists/trixie/Release"] = b"Codename: trixie\nComponents: main\nArchitectures: amd64\n"
    assert "is not signed" in failed_build(builder(f"mirror: http://{mirror.address}"))


def test_the_build_goes_through_the_proxy_except_for_no_proxy(builder, mirror):
    with Mirror() as proxy:
        user = builder(f"mirror: http://mirror.test/debian\n"
                       f"security_mirror: http://{mirror.address}/security\n"
                       f"proxy: http://me:hunter2@{proxy.address}\n"
                       f"no_proxy: other.test, 127.0.0.1\n")
        assert "hunter2" not in failed_build(user) + user.daemon.log()
    assert proxy.requests[0] == ("http://mirror.test/debian/dists/trixie/InRelease", "", "me:hunter2")
    assert not any("security" in request.target for request in proxy.requests)
    assert mirror.requests[0] == ("/security/dists/trixie-security/InRelease", "", "")


def test_an_https_mirror_is_trusted_only_with_its_ca(builder, tmp_path):
    certificate, key = make_certificate(tmp_path)
    with Mirror((certificate, key)) as mirror:
        assert "certificate" in failed_build(builder(f"mirror: https://{mirror.address}")).lower()
        assert not mirror.requests
        failed_build(builder(f"mirror: https://{mirror.address}\nca_files: [{certificate}]"))
        assert mirror.requests


def test_a_bad_ca_file_is_named(builder, tmp_path):
    (tmp_path / "ca.der").write_bytes(b"\x30\x82\x01")
    assert "ca.der, named in ca_files, holds no certificate" in failed_build(builder(f"ca_files: {tmp_path}/ca.der"))
    assert "absent.pem" in failed_build(builder(f"ca_files: {tmp_path}/absent.pem"))


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_build_ends_with_sbxd_and_leaves_nothing(builder, mirror, images, end):
    user = builder(f"mirror: http://{mirror.address}")
    mirror.answering.clear()
    with user.popen("image", "build") as build:
        wait_for(lambda: mirror.requests)
        assert list(images.iterdir()) != []
        assert user.run(["ls", next(images.iterdir())], check=False).returncode != 0
        getattr(user.daemon, end)()
        assert build.wait(60) != 0
    wait_for(lambda: not user.daemon.processes())
    assert list(images.iterdir()) == []
    assert str(images) not in Path("/proc/self/mountinfo").read_text()


def test_daemons_that_share_an_image_folder_take_turns(builder, mirror):
    first, second = builder(f"mirror: http://{mirror.address}/1"), builder(f"mirror: http://{mirror.address}/2")
    mirror.answering.clear()
    with first.popen("image", "build") as one:
        wait_for(lambda: mirror.requests)
        with second.popen("image", "build") as two:
            read_until(two, "Waiting for another build")
            assert [request.target[:2] for request in mirror.requests] == ["/1"]
            mirror.answering.set()
            assert (one.wait(60), two.wait(60)) == (1, 1)
    assert mirror.requests[-1].target.startswith("/2")


def test_ubuntu_comes_from_its_own_mirror(builder, mirror):
    user = builder(f"distribution: ubuntu\nmirrors: {{ubuntu: 'http://{mirror.address}/ubuntu'}}")
    message = failed_build(user)
    assert "Ubuntu 24.04" in message
    if Path("/usr/share/keyrings/ubuntu-archive-keyring.gpg").exists():
        assert mirror.requests[0].target == "/ubuntu/dists/noble/InRelease"
    else:
        assert "ubuntu-keyring is not installed" in message
