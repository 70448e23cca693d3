// What the user can ask for.
#pragma once

#include "apps/mad/client.hpp"

namespace mad {

struct Subject {
  Target target;
  std::optional<unsigned> port;  // by default, the one by which the question arrives
};

struct Query {
  std::string_view name;
  std::string_view summary;
  // An object, or for a table an array of them.
  Json (*run)(Client& client, const Subject& subject);
};

std::span<const Query> queries();

}  // namespace mad
