core_parts += {'rings': files('key_changes.cpp', 'request_rules.cpp')}
