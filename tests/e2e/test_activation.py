"""sbxd's side of socket activation. The lab has the units, under a real systemd."""
import socket
import subprocess

import pytest

from harness import TIMEOUT


def activate(daemon, listener, **env):
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    daemon.process = subprocess.Popen(["bash", "-c", script, "-", *daemon.command()], stdin=listener,
                                      stderr=subprocess.PIPE, env={**daemon.env, **env}, text=True)


def test_it_serves_a_caller_that_was_already_waiting_and_says_that_it_is_ready(make_daemon):
    daemon = make_daemon(start=False)
    notify = str(daemon.folder / "notify")
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        listener.bind(str(daemon.socket))
        listener.listen()
        manager.bind(notify)
        manager.settimeout(TIMEOUT)
        with daemon.user("root").rpc() as early:
            activate(daemon, listener, NOTIFY_SOCKET=notify)
            assert manager.recv(100) == b"READY=1"
            assert early.call("sandbox.list") == []
    daemon.stop()
    assert daemon.socket.is_socket()


@pytest.mark.parametrize("family, address", [(socket.AF_UNIX, "\0sbxd"), (socket.AF_INET, ("127.0.0.1", 0))],
                         ids=["abstract", "tcp"])
def test_it_refuses_a_socket_that_would_admit_everybody(make_daemon, family, address):
    daemon = make_daemon(start=False)
    with socket.socket(family) as listener:
        listener.bind(address)
        listener.listen()
        activate(daemon, listener)
        assert daemon.process.wait(TIMEOUT) == 1
    assert "not one listening Unix socket" in daemon.process.stderr.read()
