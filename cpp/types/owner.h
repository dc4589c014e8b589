// For C++: a move-only owner of a C struct or handle.
#ifndef NIBKERN_TYPES_OWNER_H
#define NIBKERN_TYPES_OWNER_H

#ifdef __cplusplus
#include <utility>

namespace nbk {

// A zeroed T owns nothing, and kDestroy accepts one.
template <class T, void (*kDestroy)(T *)>
class owner {
 public:
  owner() = default;
  explicit owner(T owned) noexcept : value_(owned) {}
  owner(owner &&other) noexcept : value_(other.release()) {}
  owner(const owner &) = delete;
  owner &operator=(const owner &) = delete;
  ~owner() { kDestroy(&value_); }

  owner &operator=(owner &&other) noexcept {
    const T taken = other.release();
    *put() = taken;
    return *this;
  }

  const T &operator*() const noexcept { return value_; }
  const T *operator->() const noexcept { return &value_; }

  // For a C function that changes or takes what is owned.
  T *get() noexcept { return &value_; }

  // Destroys what is owned, and returns the place for a C function to create into.
  T *put() noexcept {
    kDestroy(&value_);
    value_ = T{};
    return &value_;
  }

  // Hands ownership to the caller.
  [[nodiscard]] T release() noexcept { return std::exchange(value_, T{}); }

 private:
  T value_{};
};

}  // namespace nbk
#endif

#endif  // NIBKERN_TYPES_OWNER_H
