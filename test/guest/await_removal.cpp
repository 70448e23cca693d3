// Owns a card until it fails, says why, and then lives on without closing it.
#include <rdmadev.h>
#include <unistd.h>

#include <cstdio>

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  rdmadev_device* device = nullptr;
  rdmadev_pd* pd = nullptr;
  if (argc != 2 || rdmadev_open(argv[1], &device) != 0 || rdmadev_alloc_pd(device, &pd) != 0) {
    std::fprintf(stderr, "await_removal DEVICE: %s\n", rdmadev_error());
    return 1;
  }
  std::puts("open");
  rdmadev_event event{};
  while (rdmadev_get_event(device, &event) != 0 || event.type != RDMADEV_EVENT_DEVICE_FATAL) {
    rdmadev_progress(device);
    usleep(10'000);
  }
  const int status = rdmadev_alloc_pd(device, &pd);
  std::printf("failed %d: %s\n", status, rdmadev_error());
  pause();
}
