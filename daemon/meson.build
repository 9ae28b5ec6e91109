subdir('gate')
subdir('host')
