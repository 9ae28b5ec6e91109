description: Docker, with Compose and Buildx
packages: [docker.io, docker-cli, docker-buildx, docker-compose]
ubuntu_packages: [docker.io, docker-buildx, docker-compose-v2]
install: usermod -aG docker agent
