// The prompt, on the line editor that dpdk-testpmd uses.
#pragma once

#include "apps/testpmd/session.hpp"

namespace testpmd {

// Until quit or Ctrl-D. Standard input is a terminal.
void run_prompt(Session& session);

}  // namespace testpmd
