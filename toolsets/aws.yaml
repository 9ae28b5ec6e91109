description: The AWS command line
packages: [awscli]
