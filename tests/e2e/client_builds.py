"""Builds of sbxctl alone, by the project's own meson files, in which only libraries that macOS has can be found."""
import os
import re
import shlex
from pathlib import Path

from harness import SOURCE, run

# By their names for pkg-config, with what each has in /usr/include.
LIBRARIES = {
    "jansson": ["jansson.h", "jansson_config.h"],
    "libarchive": ["archive.h", "archive_entry.h"],
    "libcrypto": ["openssl"],
    "libevent_core": ["event2"],
    "libevent_extra": ["event2"],
    "libgit2": ["git2.h", "git2"],
    "ncursesw": ["curses.h", "ncurses_dll.h", "unctrl.h"],
    "yaml-0.1": ["yaml.h"],
}
TARGET = "aarch64-macos.13.0"
# meson before 1.6 does not know zig's linker. It takes the options of Apple's, so it is introduced as that.
COMPILER = """#!/bin/sh
case " $* " in
*" -Wl,--version "*) echo "ld: unknown option: --version" >&2; exit 1 ;;
*" -Wl,-v "*) echo "PROJECT:ld64-857" >&2; exit 1 ;;
esac
exec {zig} cc -target {target} -fno-sanitize=undefined -g0 "$@"
"""
CROSS_FILE = """[binaries]
c = '{folder}/cc'
ar = ['{zig}', 'ar']
strip = 'false'
pkgconfig = 'pkg-config'
[host_machine]
system = 'darwin'
cpu_family = 'aarch64'
cpu = 'arm64'
endian = 'little'
"""
# How Apple's SDKs describe a shared library to the linker.
STUB = """--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /opt/homebrew/lib/{name}.dylib
exports:
  - targets: [ arm64-macos ]
    symbols: [ {symbols} ]
...
"""


def pkg_config(*words):
    return run(["pkg-config", *words]).stdout.strip()


class ClientBuild:
    """For this machine."""

    def __init__(self, folder):
        self.folder = folder
        self.build = folder / "build"
        self.options = []
        self.env = {**os.environ, "PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": ""}

    def flags(self, name):
        return pkg_config("--cflags", name), pkg_config("--libs", name)

    def configure(self, *options, check=True):
        for name in LIBRARIES:
            compiling, linking = self.flags(name)
            (self.folder / f"{name}.pc").write_text(f"Name: {name}\nDescription:\nCflags: {compiling}\n"
                                                    f"Libs: {linking}\nVersion: {pkg_config('--modversion', name)}\n")
        return run(["meson", "setup", self.build, SOURCE, "-Dwerror=true", "-Dbuildtype=plain", "-Dtests=disabled",
                    *self.options, *options], env=self.env, cwd=self.folder, check=check)

    def install(self, prefix):
        """Returns where the prefix's files are."""
        self.configure("-Ddaemon=false", f"--prefix={prefix}")
        built = run(["ninja", "-C", self.build, "-j2", "-k0"], env=self.env, check=False)
        assert built.returncode == 0, "\n".join(re.findall(r".*(?:error|referenced by).*", built.stdout + built.stderr))
        run(["meson", "install", "-C", self.build, "--destdir", self.folder / "root"], env=self.env)
        return Path(f"{self.folder}/root{prefix}")


class MacBuild(ClientBuild):
    """For macOS, with zig's copy of its headers and of libSystem's symbols.

    Each other library is stood in for by its headers on this machine, and by a stub with the symbols that it has here.
    So any symbol that none of them has fails the link.
    """

    def __init__(self, folder):
        super().__init__(folder)
        zig = os.environ["SBX_TEST_ZIG"]
        self.compiler = folder / "cc"
        self.compiler.write_text(COMPILER.format(zig=shlex.quote(zig), target=TARGET))
        self.compiler.chmod(0o755)
        (folder / "cross.ini").write_text(CROSS_FILE.format(folder=folder, zig=zig))
        self.options = ["--cross-file", folder / "cross.ini"]
        self.env |= {name: str(folder / "zig-cache") for name in ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")}

    def flags(self, name):
        """Only the library's own headers, or those of the GNU C library would fill in for missing ones."""
        include = self.folder / "include" / name
        include.mkdir(parents=True, exist_ok=True)
        system = Path(pkg_config("--variable=includedir", name))
        for top in (system, system / run(["cc", "-print-multiarch"]).stdout.strip()):
            run(["cp", "-rL", *(top / entry for entry in LIBRARIES[name] if (top / entry).exists()), include],
                check=top == system)

        symbols, loaded = [], run(["ldconfig", "-p"]).stdout
        for library in re.findall(r"-l(\S+)", pkg_config("--libs-only-l", name)):
            paths = re.findall(rf"\tlib{library}[-.]\S* \(libc6,x86-64\) => (\S+)", loaded)
            symbols += re.findall(r" [BDRT] (\w+)", run(["nm", "-D", "--defined-only", *paths]).stdout)
        stub = self.folder / f"{name}.tbd"
        stub.write_text(STUB.format(name=name, symbols=", ".join(f"_{symbol}" for symbol in set(symbols))))
        return f"-isystem {include} -DNCURSES_WIDECHAR", stub
