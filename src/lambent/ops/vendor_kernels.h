#pragma once

// torch's three fused attention kernels for cards, behind one call.

#include "lambent/ops/attention_blocks.h"

namespace lambent::ops {

/// Its tensors are [sequences, tokens, heads, width], and the log-sum-exp has a width of 1.
struct VendorCall {
  enum Kernel : uint8_t { kFlash, kCudnn, kEfficient };

  /// Tokens of one side. If the lengths differ, they are packed into one sequence.
  struct Lengths {
    std::vector<int32_t> starts{0};  ///< and the end
    int64_t longest = 0;

    int64_t count() const { return std::ssize(starts) - 1; }
  };

  Kernel kernel = kFlash;
  Lengths queries, keys;
  bool packed = false;
  /// How far a query sees, where the last stands at the last key. -1 sets no limit.
  int64_t behind = -1, ahead = -1;
  double scale = 1;
  double dropout = 0;
  uint64_t seed = 0;

  bool causal() const { return behind < 0 && ahead == 0; }
  bool windowed() const { return behind >= 0 || ahead > 0; }

  /// Sets `kernel`, or returns false if none will do. For a call with dropout, the answer depends
  /// on nothing that can change before the backward pass.
  bool choose_kernel(const Tensor& q);

  /// The output and the log-sum-exp.
  Tensors forward(const Tensor& q, const Tensor& k, const Tensor& v) const;
  /// The gradients of q, k and v.
  Tensors backward(const AttentionTensors& x, const Tensor& of_out) const;
};

}  // namespace lambent::ops
