# main() for the tests: GoogleTest inside an EAL that needs no hugepages.
test_main = declare_dependency(
  link_with: static_library('test_main', 'main.cpp', dependencies: [gtest, dpdk]),
  dependencies: [gtest, dpdk],
)
