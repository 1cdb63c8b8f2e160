#pragma once

#include "lambent/base/arithmetic.h"
#include "lambent/base/options.h"

namespace lambent {

/// How a job is spread: pipeline x data x sequence x rows x columns ranks.
struct Layout {
  int64_t data = 1, sequence = 1, rows = 1, columns = 1;
  int64_t zero = 0;
  std::string sequence_mode = "auto";
  int64_t pipeline = 1;
  bool zero_bubble = true;
  std::vector<int64_t> first_blocks{0};  ///< of each stage

  int64_t ranks() const { return pipeline * data * sequence * rows * columns; }
  /// Whether the weights' gradients wait for a gap in the pipeline.
  bool defers() const { return zero_bubble && pipeline > 1; }
  Range blocks(int64_t stage, int64_t layers) const {
    return {first_blocks.at(stage), stage + 1 < pipeline ? first_blocks.at(stage + 1) : layers};
  }
  /// A step's sequences are dealt out to the data ranks and the rows of their grids.
  int64_t batch_parts() const { return data * rows; }
  /// As "4 ranks: data 2 x tensor 1x2, ZeRO-1".
  std::string description() const;
  /// Sets the axes and the stage of ZeRO.
  void write_to(LayoutOptions& options) const;
  /// Those that differ from the defaults, as "--ranks 4 --tensor 1x2".
  std::string flags() const;
};

/// The layout on `ranks` that a launcher started, or else on as many as the options ask for.
/// Throws, with the values that would work, if the axes do not fit.
Layout layout_for(const LayoutOptions& options, std::optional<int64_t> ranks = {});

/// How many of `sequence` ranks trade heads, as in Ulysses; the rest of the factor is the ring.
int64_t ulysses_degree(const std::string& mode, int64_t sequence, int64_t heads, int64_t key_heads);

/// Returns `ranks`, if so many may start on one machine.
int64_t checked_local_ranks(int64_t ranks);

std::vector<int64_t> divisors(int64_t value);

}  // namespace lambent
