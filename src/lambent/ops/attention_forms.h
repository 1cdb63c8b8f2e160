#pragma once

// The forms of attend() and attend_backward() besides the CPU's kernels.

#include "lambent/ops/attention_blocks.h"

namespace lambent::ops {

/// In ATen, for any device, type and mask.
void plain_attend(const AttentionTensors& x, const AttentionBlocks& blocks);
void plain_attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                           const AttentionBlocks& blocks);

/// On a card, with torch's fused kernels. False, with nothing done, if none takes these blocks.
bool vendor_attend(const AttentionTensors& x, const AttentionBlocks& blocks);
bool vendor_attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                            const AttentionBlocks& blocks);

}  // namespace lambent::ops
