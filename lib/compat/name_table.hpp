// For the functions that name a number.
#pragma once

#include <initializer_list>

namespace compat {

struct Name {
  int number;
  const char* text;
};

inline const char* name_in(std::initializer_list<Name> names, int number,
                           const char* otherwise = "unknown") {
  for (const Name& name : names) {
    if (name.number == number) {
      return name.text;
    }
  }
  return otherwise;
}

}  // namespace compat
