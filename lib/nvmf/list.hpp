// A first-in, first-out list that allocates nothing. An item has a `next` pointer, and so can be
// in one list at a time.
#pragma once

#include <cstddef>
#include <utility>

namespace nvmf {

template <class Item>
class List {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  Item* front() const { return front_; }

  void push(Item& item) {
    item.next = nullptr;
    (size_++ == 0 ? front_ : back_->next) = &item;
    back_ = &item;
  }

  Item& pop() {
    --size_;
    return *std::exchange(front_, front_->next);
  }

  // Moves all of the other list's items to the end of this one.
  void take_all(List& other) {
    while (!other.empty()) {
      push(other.pop());
    }
  }

 private:
  Item* front_ = nullptr;
  Item* back_ = nullptr;
  size_t size_ = 0;
};

}  // namespace nvmf
