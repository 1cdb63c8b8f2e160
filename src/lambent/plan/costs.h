#pragma once

// What a layout costs a rank, without running it. The buckets are those that the store makes of the
// model's own declarations.

#include <map>

#include "lambent/models/transformer_config.h"

namespace lambent::plan {

struct Workload {
  models::TransformerConfig config;
  int64_t context = 0, batch = 1;
  at::ScalarType dtype = at::kBFloat16;
  std::string optimizer = "lamb";  ///< empty for evaluation
  bool offloads = false;
};

struct Choice {
  Layout layout;
  int64_t micro_batch = 1;
  bool recompute = false;

  int64_t micro_batches(int64_t batch) const {
    return ceil_div(batch, micro_batch * layout.batch_parts());
  }
  /// For `lambent train`.
  std::string flags() const;
};

/// Bytes of tensors at the peak of a step. What is offloaded does not count.
struct Memory {
  int64_t weights = 0, gradients = 0, optimizer = 0, activations = 0;
  int64_t buffers = 0;  ///< gathered weights, gradients on their way, logits and the like

  int64_t total() const { return weights + gradients + optimizer + activations + buffers; }
};

/// Bytes sent in a step, by the ranks that they go to.
struct Traffic {
  int64_t columns = 0, sequence = 0, rows = 0, replicas = 0, pipeline = 0;

  int64_t total() const { return columns + sequence + rows + replicas + pipeline; }
};

struct StageCosts {
  Memory memory;
  Traffic traffic;
  double forward_operations = 0;  ///< on one micro-batch
};

class CostModel {
 public:
  explicit CostModel(Workload workload) : workload_(std::move(workload)) {}

  const Workload& workload() const { return workload_; }
  StageCosts of(const Choice& choice, int64_t stage);
  /// The stages that may need the most of something: the ends, and the first of the fullest.
  std::vector<int64_t> telling_stages(const Layout& layout) const;
  /// On the stage that needs the most.
  Memory memory(const Choice& choice);

  /// A stage's buckets on the last column, whose share is the largest.
  struct Array {
    int64_t elements, width;  ///< bytes of each, for compute
    bool vectors, twin;
    bool head = false, top = false;    ///< it has the head's weight; or one of the last block's
    std::array<int64_t, 2> gathers{};  ///< for a micro-batch, without and with recomputation
  };
  struct Outline {
    std::vector<Array> arrays;
    int64_t tensors;  ///< of the whole model
  };

 private:
  const Outline& outline(const Layout& layout, int64_t stage);

  Workload workload_;
  std::map<std::array<int64_t, 3>, Outline> outlines_;
};

}  // namespace lambent::plan
