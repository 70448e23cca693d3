// Under rdmadev-run --counters, a file shows each device's counters to other processes.
#pragma once

namespace compat {

// For the progress thread. It rewrites the selected device's file once a second, and at the end.
void refresh_counter_file();

}  // namespace compat
