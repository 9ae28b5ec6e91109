description: Python, with pip, venv and pipx
version: {debian: "3.13", ubuntu: "3.12"}
packages: [python3, python3-pip, python3-venv, python-is-python3, pipx]
# With this marker, pip refuses to install outside a venv, even into the user's home.
install: dpkg-divert --local --rename --add /usr/lib/python3.*/EXTERNALLY-MANAGED
pinned:
  packages: [pipx]
  hosts: ["@github", "*.astral.sh"]
  install: |
    url=https://github.com/astral-sh/uv/releases/latest/download/uv-x86_64-unknown-linux-gnu.tar.gz
    download "$url" "$(published_sum "$url.sha256")" uv.tar.gz
    tar -xzf uv.tar.gz -C /usr/local/bin --strip-components=1 --no-same-owner
    export UV_PYTHON_INSTALL_DIR=/opt/python
    uv python install "$VERSION"
    folder=$(dirname "$(readlink -f "$(uv python find --managed-python "$VERSION")")")
    ln -sf "$folder"/{python,pip}* /usr/local/bin/
    rm -f "$folder"/../lib/python3.*/EXTERNALLY-MANAGED
    python3 --version
