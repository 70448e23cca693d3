core_parts += {'wire': files('bundle.cpp', 'envelope.cpp', 'icrc.cpp')}
