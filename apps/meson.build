# A program is made with `kwargs: installed`, and adds itself to the list.
programs = []
installed = {'install': true, 'install_rpath': '$ORIGIN/..' / get_option('libdir')}

subdir('common')
subdir('traffic')
subdir('perf')
subdir('emu')
subdir('mad')
subdir('nvmf')
subdir('info')
subdir('testpmd')
subdir('run')
subdir('fabric')
