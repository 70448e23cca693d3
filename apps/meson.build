# A program is made with `kwargs: installed`, and adds itself to the list.
programs = []
installed = {'install': true, 'install_rpath': '$ORIGIN/..' / get_option('libdir')}

subdir('common')
subdir('perf')
subdir('emu')
subdir('mad')
subdir('nvmf')
subdir('info')
subdir('testpmd')
subdir('run')
subdir('fabric')

foreach program : programs
  custom_target(
    output: program.name() + '.1',
    command: [find_program('python3'), files('../scripts/tools/manual_page.py'), program,
      meson.project_version()],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endforeach
