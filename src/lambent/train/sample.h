#pragma once

#include "lambent/base/options.h"
#include "lambent/train/inputs.h"

namespace lambent {

/// `lambent sample`, on token ids: the options' text prompt is the caller's to tokenise. Stops at
/// an end token, which is left out, or at the end of the context. `observer` hears each token.
std::vector<int64_t> sample(const SampleOptions& options, const std::vector<int64_t>& prompt,
                            const Inputs& inputs = {},
                            const std::function<void(int64_t)>& observer = {});

}  // namespace lambent
