#pragma once

#include <cstdint>
#include <vector>

namespace lambent {

/// One stage's next piece of work, on a micro-batch.
struct Action {
  enum Kind : uint8_t {
    kForward,
    kBackward,  ///< as far as the stage's input
    kWeights,   ///< what the backward pass has left of the weights' gradients
  };
  Kind kind;
  int64_t micro_batch;
};

struct PipelineShape {
  int64_t stages = 1, micro_batches = 1;
  /// Stage s leaves its weights' gradients for s micro-batches, and so fills the time in which it
  /// would wait (ZB-H1, arXiv 2401.10241). Otherwise it is 1F1B, which holds as much on stage 0.
  bool zero_bubble = false;
};

std::vector<Action> pipeline_schedule(const PipelineShape& shape, int64_t stage);

/// When the last stage is done, if each kind of action takes this long on every stage.
struct ActionTimes {
  double forward = 1, backward = 1, weights = 1;
};
double pipeline_span(const PipelineShape& shape, ActionTimes times);

}  // namespace lambent
