description: gcc, g++, make, CMake and pkg-config
packages: [build-essential, cmake, pkgconf]
