description: ripgrep
packages: [ripgrep]
