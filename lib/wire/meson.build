core_parts += {'wire': files('envelope.cpp', 'icrc.cpp')}
