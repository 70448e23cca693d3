#include <gtest/gtest.h>
#include <rte_eal.h>
#include <sched.h>

#include <string>
#include <vector>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);

  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  // Lcore 1 sleeps, unless a test makes it a service lcore.
  std::string lcores = "--lcores=(0,1)@(";
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    lcores += CPU_ISSET(cpu, &cpus) ? std::to_string(cpu) + "," : "";
  }
  lcores.back() = ')';
  std::vector<std::string> words = {argv[0],       lcores,           "--no-huge",
                                    "-m",          "1024",           "--no-pci",
                                    "--no-shconf", "--no-telemetry", "--log-level=lib.*:error"};
  std::vector<char*> eal_args;
  eal_args.reserve(words.size());
  for (std::string& word : words) {
    eal_args.push_back(word.data());
  }
  if (rte_eal_init(static_cast<int>(eal_args.size()), eal_args.data()) < 0) {
    return 1;
  }
  // The EAL pins its caller, which would crowd every test program onto the first CPU.
  sched_setaffinity(0, sizeof cpus, &cpus);

  return RUN_ALL_TESTS();
}
