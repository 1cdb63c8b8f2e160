#pragma once

// What a denoiser does at each step and site. It is known before the run, so ranks agree on it, and
// nothing is stored that no later step needs.

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lambent::reuse {

/// `spatial` is a block's self-attention, also where that spans the frames. `stack` is all blocks.
enum class Kind : uint8_t { stack, spatial, temporal, cross, mlp, temporal_mlp };
inline constexpr std::array kKindNames{"stack", "spatial", "temporal",
                                       "cross", "mlp",     "temporal_mlp"};

struct Site {
  Kind kind = Kind::stack;
  int64_t block = 0;

  auto operator<=>(const Site&) const = default;
};

/// A site is computed, or extrapolated in time from its last one, two or three results.
constexpr char kCompute = 'c';
constexpr std::string_view kForecasts = "rlq";  // reuse, linear, quadratic
constexpr char kReuse = kForecasts[0];
/// What action() gives for a site inside a stack that is not computed.
constexpr char kPassedOver = '-';

struct Schedule {
  std::vector<double> timesteps;
  std::map<Site, std::string> rows;  ///< an action for each step; a site with no row is computed

  char action(Site site, int64_t step) const;
  /// How many of a site's latest results, after this step, a later step will use.
  size_t results_needed(Site site, int64_t step) const;
};

/// Pyramid Attention Broadcast. Within the window, a site is reused unless step % range is 0.
struct PabOptions {
  int64_t spatial = 1, temporal = 1, cross = 1;  ///< ranges
  double low = 100, high = 800;                  ///< the window's timesteps, both left out
  /// The first blocks' MLPs are computed at the first step that reaches each of these timesteps,
  /// and reused for the next few.
  std::vector<double> mlp_timesteps;
  int64_t mlp_blocks = 5, mlp_steps = 2;
};

Schedule pab_schedule(const std::vector<Site>& sites, std::vector<double> timesteps,
                      const PabOptions& options);

/// The stack alone follows `row`. For another number of steps, the row is stretched.
Schedule stack_schedule(const std::string& row, std::vector<double> timesteps);

}  // namespace lambent::reuse
