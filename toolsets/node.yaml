description: Node.js and npm
version: {debian: "20", ubuntu: "18"}
packages: [nodejs]
ubuntu_packages: [nodejs, npm]
hosts: ["@npm"]
# Debian splits npm into hundreds of packages, so it comes whole from its own registry, which corepack knows.
install: |
  if command -v npm >/dev/null; then exit; fi
  registry=${COREPACK_NPM_REGISTRY:-$(grep -rhoPm1 'DEFAULT_NPM_REGISTRY_URL = .\K[a-z:/.]+' /usr/share/nodejs/corepack/dist)}
  download "$registry/npm/-/npm-10.9.11.tgz" 3ffefbb855a4fe1789b2bb94b529a3e8cd2f16b2a8b87cdef4c0a3c2085983ff npm.tgz
  mkdir -p /usr/local/lib/node_modules/npm
  tar -xzf npm.tgz -C /usr/local/lib/node_modules/npm --strip-components=1 --no-same-owner --exclude=package/docs
  echo prefix=/usr/local >/usr/local/lib/node_modules/npm/npmrc
  ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm
  ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
pinned:
  hosts: [nodejs.org, "@npm"]
  install: |
    site=${NODEJS_ORG_MIRROR:-https://nodejs.org/dist}
    curl -fsSL --retry 3 -o releases "$site/index.tab"
    release=$(awk -v wanted="v$VERSION." 'index($1 ".", wanted) == 1 { print $1; exit }' releases)
    [[ $release ]] || fail "$site has no version $VERSION"
    folder=$site/$release file=node-$release-linux-x64.tar.gz
    download "$folder/$file" "$(published_sum "$folder/SHASUMS256.txt" "$file")" node.tar.gz
    tar -xzf node.tar.gz -C /usr/local --strip-components=1 --no-same-owner \
      --no-wildcards-match-slash --anchored --exclude='*/*.md'
    # From version 25 on, node needs a library that the core image lacks.
    node --version 2>/dev/null || { apt-get update && apt-get install libatomic1 && node --version; }
