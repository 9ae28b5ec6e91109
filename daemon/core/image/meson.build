core_sources += files('recipe.c', 'toolset.c')
