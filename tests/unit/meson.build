cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
        foreach unit : unit_tests
                program = executable('test-' + unit[0], 'test-' + unit[0] + '.c',
                                     dependencies: [cmocka, unit[1]],
                                     build_by_default: false)
                test(unit[0], program, timeout: 120)
        endforeach
endif
