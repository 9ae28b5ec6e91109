core_sources += files('build.c', 'builder.c', 'mirrors.c', 'recipe.c', 'root.c', 'step.c', 'stock.c', 'toolset.c')
