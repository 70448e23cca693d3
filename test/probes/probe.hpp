// A probe asks the libraries questions and records their answers. It asserts nothing: judge.py
// compares the answers of Linux with ours. So an answer must be the same in every run, and must not
// hold what only names an object (a QP number, a key) or a device.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <functional>
#include <string>

namespace probe {

// Defines the probe "group.name".
#define PROBE(group, name)                                          \
  static void probe_##group##_##name();                             \
  static const bool known_##group##_##name =                        \
      ::probe::add_probe(#group "." #name, probe_##group##_##name); \
  static void probe_##group##_##name()

bool add_probe(const char* name, void (*run)());

// A probe asks each question once.
void answer(const std::string& question, const std::string& text);
void answer(const std::string& question, int64_t number);
void answer_whether(const std::string& question, bool yes);

// Results as text, by the manner in which a call reports. Each gives "ok", or names the errno.
std::string returned(int result);         // 0 or an errno; anything else is shown beside errno
std::string created(const void* object);  // null, with errno set

// Ends the probe on a device that lacks what it is about.
void needs(bool offered, const char* feature);

// For the steps that only prepare. A failure ends the probe, and becomes its last answer.
void must(int result, int line = __builtin_LINE());
template <class T>
T* must(T* object, int line = __builtin_LINE()) {
  must(object != nullptr ? 0 : -1, line);
  return object;
}

// Waits for what should happen, and says whether it did.
bool eventually(const std::function<bool()>& condition);
// The same for what should not, so the wait is short.
bool soon(const std::function<bool()>& condition);

// What poll() says of a descriptor now.
short poll_events(int descriptor);
bool is_readable(int descriptor);

// The device under test.
const std::string& device_name();
ibv_context* open_device();
bool is_infiniband();
// The index of its RoCEv2 GID for IPv4, or 0 on InfiniBand. On Ethernet its address is that GID's
// last four bytes.
int gid_index();
ibv_gid own_gid();

}  // namespace probe
