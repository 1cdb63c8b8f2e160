#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace lambent {

/// A failure that the user can mend. Its message is one line: the rule, the value, the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Another rank has stopped or stalled. The cause lies with that rank.
class PeerError : public Error {
 public:
  PeerError(int64_t peer, const std::string& message) : Error(message), peer(peer) {}

  int64_t peer;  ///< or -1, where the backend does not say
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    fail(parts...);
  }
}

/// "a, b or c", for the way out in a message.
template <class Range>
std::string alternatives(const Range& values) {
  std::string text;
  size_t left = std::size(values);
  for (const auto& value : values) {
    --left;
    text += concat(value, left > 1 ? ", " : "", left == 1 ? " or " : "");
  }
  return text;
}

}  // namespace lambent
