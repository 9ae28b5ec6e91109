description: A Java development kit, and Maven
version: {debian: "21", ubuntu: "21"}
packages: [default-jdk-headless, maven]
pinned:
  parts: 1
  packages: [maven]
  hosts: [api.adoptium.net, "@github"]
  install: |
    if [[ $(apt-cache pkgnames "openjdk-$VERSION-jdk-headless") ]]; then
      apt-get install "openjdk-$VERSION-jdk-headless"
      home=/usr/lib/jvm/java-$VERSION-openjdk-amd64
    else
      url=$(curl -fsS --retry 3 -o /dev/null -w '%{redirect_url}' \
        "https://api.adoptium.net/v3/binary/latest/$VERSION/ga/linux/x64/jdk/hotspot/normal/eclipse")
      download "$url" "$(published_sum "$url.sha256.txt")" jdk.tar.gz
      home=/opt/jdk
      mkdir "$home"
      tar -xzf jdk.tar.gz -C "$home" --strip-components=1 --no-same-owner
      # The system's store is the one that gets the sandbox's CA.
      ln -sf /etc/ssl/certs/java/cacerts "$(find "$home" -name cacerts)"
    fi
    ln -sf "$home"/bin/* /usr/local/bin/
    javac -version
