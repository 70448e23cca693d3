// The objects that the user has made, under names such as pd0 and qp1.
#pragma once

#include <memory>
#include <variant>

#include "apps/common/device.hpp"
#include "apps/common/memory.hpp"
#include "apps/testpmd/grammar.hpp"

namespace testpmd {

struct Pd {
  rdmadev_pd* handle;
};
struct Mr {
  rdmadev_mr* handle;
  std::unique_ptr<app::Memory> memory;
};
struct Mw {
  rdmadev_mw* handle;
  rdmadev_mw_type type;
  uint64_t address = 0;  // of its last bind
};
struct Cq {
  rdmadev_cq* handle;
};
struct Xrcd {
  rdmadev_xrcd* handle;
};
struct Srq {
  rdmadev_srq* handle;
};
struct Qp {
  rdmadev_qp* handle;
  rdmadev_qp_type type;
  rdmadev_pd* pd;
  rdmadev_ah* peer = nullptr;  // UD, once connected
  uint32_t peer_number = 0;
};

struct Object {
  std::string name;
  size_t device;
  std::string origin;  // what it was made from
  std::variant<Pd, Mr, Mw, Cq, Xrcd, Srq, Qp> body;
};

// From a list such as "read,write".
uint32_t parse_rights(const std::string& list);

// Closing a device destroys what is left on it.
class Objects {
 public:
  // Names are never used twice.
  Object& add(std::string_view kind, Object object);
  void destroy(const std::string& name);

  Object& find(const std::string& name);
  // The grammar has matched the name's kind.
  template <class Kind>
  Kind& get(const std::string& name) {
    return std::get<Kind>(find(name).body);
  }
  const std::vector<Object>& all() const { return objects_; }
  // Those that a placeholder such as QP or OBJECT stands for.
  Words names(std::string_view placeholder) const;
  std::string name_of(const void* handle) const;

  // For a work request.
  uint64_t next_id() { return ++last_id_; }

 private:
  std::vector<Object> objects_;
  std::map<std::string_view, unsigned> made_;
  uint64_t last_id_ = 0;
};

}  // namespace testpmd
