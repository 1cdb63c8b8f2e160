#pragma once

#include "lambent/state/store.h"

namespace lambent {

/// One micro-batch, on this rank's stage of the model.
struct MicroBatch {
  /// Of the fp32 tensor that the stage before sends.
  std::vector<int64_t> input_shape;
  /// From that tensor, which the first stage lacks, to the one for the next stage or for score().
  std::function<Tensor(const Tensor& input)> forward;
  /// On the last stage. If autograd is recording, it also runs the backward pass of the summed
  /// loss. Returns, in fp64, that loss and the counts of correct predictions, labels and tokens.
  std::function<Tensor(const Tensor& output)> score;
};

/// This rank's part of some examples. Each micro-batch is made when it is run, so a step's size
/// costs no memory. The count is the same on all ranks; a micro-batch may be empty.
struct MicroBatches {
  int64_t count = 0;
  std::function<MicroBatch(int64_t)> make;
};

/// Carries out this stage's schedule, with the backward passes if autograd is recording. Returns
/// this rank's term of the sum of the scores.
Tensor execute(Store& store, const MicroBatches& batches);

}  // namespace lambent
