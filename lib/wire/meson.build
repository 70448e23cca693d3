core_sources += files('envelope.cpp', 'icrc.cpp')
