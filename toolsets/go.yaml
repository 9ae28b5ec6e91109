description: Go
version: {debian: "1.24", ubuntu: "1.22"}
packages: [golang-go, gcc, libc6-dev] # cgo and the race detector need a C compiler
pinned:
  packages: [gcc, libc6-dev]
  hosts: [go.dev, dl.google.com]
  install: |
    curl -fsSL --retry 3 -o releases 'https://go.dev/dl/?mode=json&include=all'
    file=$(grep -oE "go${VERSION//./\\.}(\.[0-9]+)*\.linux-amd64\.tar\.gz" releases | sort -V | tail -n 1)
    [[ $file ]] || fail "go.dev has no version $VERSION"
    download "https://dl.google.com/go/$file" "$(published_sum "https://dl.google.com/go/$file.sha256")" go.tar.gz
    tar -xzf go.tar.gz -C /usr/local --no-same-owner
    ln -sf /usr/local/go/bin/* /usr/local/bin/
    go version
