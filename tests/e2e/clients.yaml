# The settings of the second test image, which has the programs that the network's tests use.
packages: [awscli, bind9-dnsutils, default-jre-headless, gh, netcat-openbsd, nodejs, python3, python3-pip,
           python3-requests, python3-websockets, python3-grpcio]
