// A list whose links are inside its elements, so that nothing is allocated or searched for.
#pragma once

namespace rdmadev {

// An element derives from this. It leaves its list when it is destroyed.
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ~ListNode() { unlink(); }

  bool is_linked() const { return next_ != this; }
  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <class>
  friend class IntrusiveList;

  ListNode* previous_ = this;
  ListNode* next_ = this;
};

// It does not own its elements, and may be destroyed before them.
template <class T>
class IntrusiveList {
 public:
  class Iterator {
   public:
    explicit Iterator(ListNode* node) : node_(node) {}
    T& operator*() const { return static_cast<T&>(*node_); }
    void operator++() { node_ = node_->next_; }
    bool operator==(const Iterator&) const = default;

   private:
    ListNode* node_;
  };

  bool empty() const { return !head_.is_linked(); }
  T& front() { return *begin(); }
  Iterator begin() { return Iterator{head_.next_}; }
  Iterator end() { return Iterator{&head_}; }

  // An element that is in a list already is moved.
  void push_back(T& element) {
    ListNode& node = element;
    node.unlink();
    node.previous_ = head_.previous_;
    node.next_ = &head_;
    head_.previous_->next_ = &node;
    head_.previous_ = &node;
  }

 private:
  ListNode head_;
};

}  // namespace rdmadev
