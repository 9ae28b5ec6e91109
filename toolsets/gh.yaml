description: GitHub's command line
packages: [gh]
