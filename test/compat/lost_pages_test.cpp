// libibverbs lets a program take memory away from under a region. The process then lives, and an
// access through the old key reaches the old pages or fails.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csetjmp>
#include <csignal>

#include "lib/compat/verbs/machine_code.hpp"
#include "test/compat/memory_rig.hpp"

namespace compat_test {
namespace {

class LostPages : public MemoryRig {
 protected:
  static inline const size_t size = 4 * page;
  static constexpr uint8_t old_byte = 0xa1;
  static constexpr uint8_t new_byte = 0xb2;
  static constexpr uint8_t written_byte = 0xc3;

  void register_at(uint8_t* start) {
    pages = start;
    std::fill_n(pages, size, old_byte);
    region = made(ibv_reg_mr(pd, pages, size, rights));
    // The card has now seen the pages, and may remember where they are.
    ASSERT_TRUE(access_remotely(IBV_WR_RDMA_READ, region, 0, size));
  }

  int register_a_file() {
    const int file = memfd_create("region", 0);
    done(ftruncate(file, static_cast<off_t>(size)));
    register_at(map(size, nullptr, MAP_SHARED, file));
    return file;
  }

  void expect_no_crash() {
    for (const uint32_t length : {uint32_t{8}, static_cast<uint32_t>(size)}) {
      for (const bool is_remote : {true, false}) {
        memory[0] = 0;
        const bool has_read = is_remote ? access_remotely(IBV_WR_RDMA_READ, region, 0, length)
                                        : access_locally(IBV_WR_RDMA_WRITE, region, 0, length);
        EXPECT_TRUE(has_read ? holds_only(old_byte, memory.data(), length) : !card_pins());
      }
    }
    std::ranges::fill(memory, written_byte);
    unsigned failures = 0;
    for (const uint32_t length : {uint32_t{8}, static_cast<uint32_t>(size)}) {
      failures += static_cast<unsigned>(!access_remotely(IBV_WR_RDMA_WRITE, region, 0, length)) +
                  static_cast<unsigned>(!access_locally(IBV_WR_RDMA_READ, region, 0, length)) +
                  static_cast<unsigned>(!receive_into(region, 0, length));
    }
    failures += access_remotely(IBV_WR_ATOMIC_FETCH_AND_ADD, region, 8, 8) ? 0 : 1;
    EXPECT_EQ(failures, card_pins() ? 0 : 7);
  }

  // For when other pages have come to the same address.
  void expect_the_new_pages_are_safe() {
    std::fill_n(pages, size, new_byte);
    expect_no_crash();
    EXPECT_TRUE(holds_only(new_byte, pages, size));

    const ibv_mr* const fresh = made(ibv_reg_mr(pd, pages, size, rights));
    ASSERT_TRUE(access_remotely(IBV_WR_RDMA_READ, fresh, 0, size));
    EXPECT_TRUE(holds_only(new_byte, memory.data(), size));
  }

  uint8_t* pages = nullptr;
  ibv_mr* region = nullptr;
};

// As Go's runtime and the sanitizers make their calls.
void unmap_without_the_c_library(void* start, size_t size) {
  ASSERT_EQ(compat::machine::system_call(SYS_munmap, {reinterpret_cast<uintptr_t>(start), size}),
            0);
}

TEST_F(LostPages, Unmapped) {
  register_at(map(size));
  done(munmap(pages, size));
  expect_no_crash();
}

TEST_F(LostPages, UnmappedAndMappedAgain) {
  register_at(map(size));
  done(munmap(pages, size));
  map(size, pages);
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, MappedOver) {
  register_at(map(size));
  map(size, pages);
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, Freed) {
  // malloc() gives a block of this size a mapping of its own.
  constexpr size_t large = 64 << 20;
  register_at(static_cast<uint8_t*>(made(std::malloc(large))));
  std::free(pages);
  std::vector<uint8_t> next(large, new_byte);
  expect_no_crash();
  EXPECT_TRUE(holds_only(new_byte, next.data(), 2 * size));
}

TEST_F(LostPages, CutOffTheHeap) {
  register_at(static_cast<uint8_t*>(sbrk(static_cast<intptr_t>(size + page))) + page);
  // Otherwise malloc() has grown the heap past the region, which must then stay.
  ASSERT_EQ(sbrk(0), pages + size);
  sbrk(-static_cast<intptr_t>(size + page));
  sbrk(static_cast<intptr_t>(size + page));
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, Shrunk) {
  uint8_t* const start = map(page + size);
  register_at(start + page);
  ASSERT_EQ(mremap(start, page + size, page, 0), start);
  ASSERT_EQ(mremap(start, page, page + size, 0), start);
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, ReplacedByMovedOnes) {
  register_at(map(size));
  ASSERT_EQ(mremap(map(size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages), pages);
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, Dropped) {
  register_at(map(size));
  done(madvise(pages, size, MADV_DONTNEED));
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, DroppedByACallThatAlsoMeetsAHole) {
  register_at(map(size + 2 * page));
  done(munmap(pages + size, page));
  ASSERT_EQ(madvise(pages, size + 2 * page, MADV_DONTNEED), -1);
  ASSERT_TRUE(holds_only(0, pages, size));
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, SharedOnesOutliveBeingDropped) {
  close(register_a_file());
  done(madvise(pages, size, MADV_DONTNEED));
  std::ranges::fill(memory, written_byte);
  ASSERT_TRUE(access_remotely(IBV_WR_RDMA_WRITE, region, 0, size));
  EXPECT_TRUE(holds_only(written_byte, pages, size));
}

TEST_F(LostPages, Detached) {
  const auto attach = [](void* place) {
    const int segment = shmget(IPC_PRIVATE, size, 0600);
    void* const start = shmat(segment, place, 0);
    done(shmctl(segment, IPC_RMID, nullptr));
    return static_cast<uint8_t*>(start);
  };
  register_at(attach(nullptr));
  done(shmdt(pages));
  ASSERT_EQ(attach(pages), pages);
  expect_the_new_pages_are_safe();
}

TEST_F(LostPages, TruncatedAndGrownAgain) {
  const int file = register_a_file();
  done(ftruncate(file, 0));
  done(ftruncate(file, static_cast<off_t>(size)));
  expect_the_new_pages_are_safe();
  close(file);
}

TEST_F(LostPages, PunchedOutOfTheirFile) {
  const int file = register_a_file();
  done(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)));
  expect_the_new_pages_are_safe();
  close(file);
}

TEST_F(LostPages, TruncatedByAnotherProcess) {
  const int file = register_a_file();
  if (fork() == 0) {
    _exit(ftruncate(file, 0));
  }
  wait(nullptr);
  expect_no_crash();
  close(file);
}

TEST_F(LostPages, UnmappedWithoutTheCLibrary) {
  register_at(map(size));
  unmap_without_the_c_library(pages, size);
  expect_no_crash();
}

TEST_F(LostPages, ProtectedForAWhile) {
  register_at(map(size));
  done(mprotect(pages, size, PROT_NONE));
  expect_no_crash();
  done(mprotect(pages, size, PROT_READ));
  EXPECT_TRUE(access_remotely(IBV_WR_RDMA_READ, region, 0, size));
  EXPECT_EQ(access_remotely(IBV_WR_RDMA_WRITE, region, 0, size), card_pins());
  done(mprotect(pages, size, PROT_READ | PROT_WRITE));
  std::ranges::fill(memory, new_byte);
  EXPECT_TRUE(access_remotely(IBV_WR_RDMA_WRITE, region, 0, size));
  EXPECT_TRUE(holds_only(new_byte, pages, size));
}

TEST_F(LostPages, LeaveTheRestOfTheRegionWorking) {
  register_at(map(size));
  done(munmap(pages + page, page));
  EXPECT_TRUE(access_remotely(IBV_WR_RDMA_WRITE, region, 0, page));
  EXPECT_TRUE(access_remotely(IBV_WR_RDMA_WRITE, region, 2 * page, 2 * page));
  EXPECT_EQ(access_remotely(IBV_WR_RDMA_WRITE, region, page - 1, 2), card_pins());
}

TEST_F(LostPages, WhileAnotherThreadWritesToThem) {
  std::ranges::fill(memory, written_byte);
  for (int round = 0; round < 20; ++round) {
    uint8_t* const start = map(half);
    ibv_mr* const target = made(ibv_reg_mr(pd, start, half, rights));
    std::atomic<int> writes = 0;
    std::jthread writer{[&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        access_remotely(IBV_WR_RDMA_WRITE, target, 0, half);
        ++writes;
      }
    }};
    await([&] { return writes > round % 3; });
    map(half, start);
    await([&, before = writes.load()] { return writes > before + 1; });
    writer = {};
    EXPECT_TRUE(holds_only(0, start, half));
    done(ibv_dereg_mr(target));
    done(munmap(start, half));
  }
}

// The handler is installed before the first registration, as a runtime or a crash reporter does.
sigjmp_buf after_own_fault;
std::atomic<bool> expects_own_fault = false;
const auto own_handler = std::signal(SIGSEGV, [](int signal) {
  if (expects_own_fault) {
    siglongjmp(after_own_fault, 1);  // NOLINT
  }
  std::signal(signal, SIG_DFL);
});

TEST_F(LostPages, AFaultOfTheProgramsOwnStillReachesItsHandler) {
  register_at(map(size));
  done(mprotect(pages, size, PROT_NONE));
  expects_own_fault = true;
  if (sigsetjmp(after_own_fault, 1) == 0) {  // NOLINT
    *static_cast<volatile uint8_t*>(pages) = 1;
    ADD_FAILURE() << "the handler did not run";
  }
  expects_own_fault = false;
}

// The test sets the breakpoint as a debugger does, in a function that nothing calls meanwhile.
TEST_F(LostPages, ADebuggersBreakpointIsNotOverwritten) {
  using compat::machine::breakpoint;
  using Code = std::remove_const_t<decltype(breakpoint)>;
  auto* const code = static_cast<volatile Code*>(dlsym(dlopen("libc.so.6", RTLD_NOW), "shmdt"));
  const int own_memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
  const Code before = *code;
  ASSERT_EQ(pwrite(own_memory, &breakpoint, sizeof(Code), reinterpret_cast<off_t>(code)),
            sizeof(Code));
  register_at(map(size));
  EXPECT_EQ(Code{*code}, breakpoint);
  ASSERT_EQ(pwrite(own_memory, &before, sizeof(Code), reinterpret_cast<off_t>(code)), sizeof(Code));
  close(own_memory);
}

// UCX's memory monitor overwrites the same functions of the C library. It stays for good, so each
// test that runs after this one runs beside it too.
TEST_F(LostPages, AreSeenByUcxsMonitorAsWell) {
  constexpr int vm_unmapped = 1 << 17;
  static int reports = 0;
  using Handler = void(int, void*, void*);
  void* const ucx = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
  ASSERT_NE(ucx, nullptr) << dlerror();
  const auto set_handler =
      reinterpret_cast<int (*)(int, int, Handler*, void*)>(dlsym(ucx, "ucm_set_event_handler"));
  ASSERT_EQ(set_handler(vm_unmapped, 0, [](int, void*, void*) { ++reports; }, nullptr) & 0xff, 0);

  register_at(map(size));
  const int before = reports;
  done(munmap(pages, size));
  EXPECT_GT(reports, before);
  map(size, pages);
  expect_the_new_pages_are_safe();
}

}  // namespace
}  // namespace compat_test
