#pragma once

#include <map>
#include <variant>

#include "lambent/base/system.h"
#include "lambent/engine/engine.h"

namespace lambent {

struct StepReport {
  int64_t step = 0;  ///< from 1
  double loss = 0;
  double grad_norm = 0;  ///< before clipping
  double lr = 0;
  int64_t tokens = 0;
  double seconds = 0;
  int64_t peak_bytes = 0;
  int64_t sent_bytes = 0;
  bool skipped = false;  ///< the gradient was not finite
  /// For each kind of matrix, the median over the blocks. Empty for AdamW and SGD.
  std::map<std::string, double> trust_ratios;
};

struct EvalReport {
  int64_t step = 0;  ///< 0 is before training
  Score score;
};

struct CheckpointReport {
  int64_t step = 0;
  Path folder;
};

using Report = std::variant<StepReport, EvalReport, CheckpointReport>;

/// As a line of metrics.jsonl.
std::string to_json(const Report& report);

/// From one ratio for each logical tensor.
std::map<std::string, double> ratios_by_kind(const std::vector<LogicalTensor>& tensors,
                                             const std::vector<double>& ratios);

}  // namespace lambent
