// Ctrl-C interrupts a command. SIGTERM and SIGHUP also end the program, once its devices are
// closed.
#pragma once

namespace testpmd {

void catch_signals();
// True once for each time.
bool take_ctrl_c();
bool is_terminated();
inline bool take_interrupt() { return take_ctrl_c() || is_terminated(); }

}  // namespace testpmd
