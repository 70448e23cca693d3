#include "apps/testpmd/objects.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

namespace testpmd {
namespace {

int release(const Pd& pd) { return rdmadev_dealloc_pd(pd.handle); }
int release(const Mr& mr) { return rdmadev_dereg_mr(mr.handle); }
int release(const Mw& mw) { return rdmadev_dealloc_mw(mw.handle); }
int release(const Cq& cq) { return rdmadev_destroy_cq(cq.handle); }
int release(const Xrcd& xrcd) { return rdmadev_dealloc_xrcd(xrcd.handle); }
int release(const Srq& srq) { return rdmadev_destroy_srq(srq.handle); }

int release(const Qp& qp) {
  const int status = rdmadev_destroy_qp(qp.handle);
  if (status == 0 && qp.peer != nullptr) {
    rdmadev_destroy_ah(qp.peer);
  }
  return status;
}

std::string_view kind_in(std::string_view name) {
  return name.substr(0, name.find_first_of("0123456789"));
}

}  // namespace

Object& Objects::add(std::string_view kind, Object object) {
  object.name = fmt::format("{}{}", kind, made_[kind]++);
  return objects_.emplace_back(std::move(object));
}

void Objects::destroy(const std::string& name) {
  app::check(std::visit([](const auto& body) { return release(body); }, find(name).body));
  std::erase_if(objects_, [&](const Object& object) { return object.name == name; });
}

Object& Objects::find(const std::string& name) {
  const auto found = std::ranges::find(objects_, name, &Object::name);
  if (found == objects_.end()) {
    const Words others = names(kind_in(name));
    app::fail("there is no {}; {}", name,
              others.empty() ? "'show objects' lists what has been created"
                             : fmt::format("there is {}", fmt::join(others, ", ")));
  }
  return *found;
}

Words Objects::names(std::string_view placeholder) const {
  Words found;
  for (const Object& object : objects_) {
    const std::string_view kind = kind_in(object.name);
    if (placeholder == "OBJECT" ||
        strcasecmp(std::string{kind}.c_str(), std::string{placeholder}.c_str()) == 0) {
      found.push_back(object.name);
    }
  }
  return found;
}

std::string Objects::name_of(const void* handle) const {
  const auto found = std::ranges::find_if(objects_, [&](const Object& object) {
    return std::visit([&](const auto& body) { return body.handle == handle; }, object.body);
  });
  return found != objects_.end() ? found->name : "a stream's queue";
}

}  // namespace testpmd
