"""The main job, with KVM, vsock and the Rust virtiofsd."""


def test_a_command_works_in_the_workspace_as_its_owner(alice, box):
    result = box.sh("git init -q && cat >note && git add note && git -c user.name=a -c user.email=a@a commit -qm a "
                    "&& sudo touch by-root && exit 3", input="from the host\n", check=False)
    assert result.returncode == 3, result.stderr
    seen = alice.sh("cd project; cat note; stat -c %U note by-root .git/HEAD").stdout
    assert seen == "from the host\nalice\nalice\nalice\n"


def test_a_folder_is_requested_approved_in_an_older_terminal_and_revoked(alice, box):
    specs = f"{alice.home}/specs"
    alice.sh(f"mkdir {specs}; echo 'the spec' >{specs}/spec")
    with box.shell() as shell:
        shell.sendline(f"cat {specs}/spec; sbx-agent request-folder {specs} --reason reading; echo status=$?")
        shell.expect("No such file")
        [request] = alice.json("requests", "--wait")
        assert (request["target"], request["reason"]) == (specs, "reading")
        alice.ctl("approve", request["id"])
        shell.expect("status=0")
        shell.sendline(f"cat {specs}/spec; exec 5<{specs}/spec")
        shell.expect("the spec")

        alice.ctl("revoke", box.name, specs)
        alice.sh(f"echo 'a secret' >{specs}/spec")
        shell.sendline(f"cat {specs}/spec; cat <&5; echo over=$?")
        shell.expect(r"over=\d")
        assert "No such file" in shell.before and "a secret" not in shell.before
        shell.sendline("exit")
        shell.read()
    assert [row["decision"] for row in alice.json("log") if row["target"] == specs][:2] == ["ask", "allow"]


def test_guest_root_cannot_write_to_a_read_only_folder(alice, box):
    folder = f"{alice.home}/reference"
    alice.sh(f"mkdir {folder}; echo kept >{folder}/file; sbxctl grant {box.name} {folder}")
    result = box.sh(f"mount -o remount,rw {folder}; cat {folder}/file; echo lost >{folder}/file",
                    root=True, check=False)
    assert result.stdout == "kept\n" and "Read-only file system" in result.stderr
    assert alice.sh(f"sbxctl revoke {box.name} {folder}; cat {folder}/file").stdout == "kept\n"


def test_the_file_server_is_the_rust_one_and_has_only_the_owners_rights(host, box):
    [pid] = host.pids("virtiofsd")
    # The C one has no such line.
    assert host.root.sh(f"/proc/{pid}/exe --version").stdout.startswith("virtiofsd 1.")
    status = host.root.sh(f"cat /proc/{pid}/status").stdout
    assert "Uid:\t1000\t1000\t1000\t1000" in status and "CapPrm:\t0000000000000000" in status
    [mount] = host.root.sh(f"cat /proc/{pid}/mountinfo").stdout.splitlines()
    assert mount.split()[4] == "/" and " - fuse sbx-guard " in mount
