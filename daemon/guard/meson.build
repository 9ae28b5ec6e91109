# The folders below add to these.
guard_sources = []
guard_dependencies = [proto]
subdir('journal')
subdir('link')
subdir('policy')
