# main() for the tests: GoogleTest inside an EAL that needs no hugepages.
test_main = declare_dependency(
  link_with: static_library('test_main', 'main.cpp', dependencies: [gtest, dpdk]),
  dependencies: [gtest, dpdk],
)

# Replaces operator new, so that a test can make it fail.
full_heap = declare_dependency(
  link_whole: static_library('full_heap', 'full_heap.cpp', include_directories: includes,
    dependencies: gtest, override_options: unoptimised),
)
