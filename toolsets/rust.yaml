description: Rust, with Cargo, Clippy and rustfmt
version: {debian: "1.85", ubuntu: "1.75"}
packages: [rustc, cargo, rustfmt, rust-clippy, pkgconf]
pinned:
  packages: [gcc, libc6-dev, pkgconf]
  hosts: ["@cargo"]
  install: |
    url=https://static.rust-lang.org/rustup/dist/x86_64-unknown-linux-gnu/rustup-init
    download "$url" "$(published_sum "$url.sha256")" rustup-init
    chmod 755 rustup-init
    RUSTUP_HOME=/opt/rust CARGO_HOME=$PWD/cargo ./rustup-init -y --no-modify-path --profile minimal \
      --component clippy,rustfmt --default-toolchain "$VERSION"
    ln -sf /opt/rust/toolchains/*/bin/* /usr/local/bin/
    rustc --version
