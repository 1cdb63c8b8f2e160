#pragma once

// Video diffusion transformers under diffusers' names: Latte, CogVideoX and Wan 2.1.

#include <memory>

#include "lambent/nn/mlp.h"
#include "lambent/nn/modulated.h"
#include "lambent/nn/rotary.h"
#include "lambent/reuse/cache.h"

namespace lambent::models {

struct DenoiserInput {
  Tensor latents;    ///< [samples, channels, frames, height, width]
  Tensor timesteps;  ///< [samples]
  Tensor text;       ///< [samples, words, text width]
  /// CogVideoX's pipeline chooses the rotary angles: [video tokens, head width / 2].
  nn::Angles angles;
  bool temporal = true;  ///< Latte can leave its temporal blocks out
};

class Denoiser {
 public:
  Denoiser(const Denoiser&) = delete;
  Denoiser& operator=(const Denoiser&) = delete;
  virtual ~Denoiser() = default;

  /// Reads the text of diffusers' config.json. What is not implemented is refused by name.
  static std::unique_ptr<Denoiser> make(Store& store, std::string_view json,
                                        const std::string& source);

  /// The prediction, in fp32, laid out as the latents. Every rank of the group passes all of the
  /// input and gets all of the result. Samples, such as the two guidance branches, go to different
  /// ranks where they divide evenly, and each sample's tokens are split over its ranks.
  Tensor operator()(const DenoiserInput& input, reuse::Cache& cache, const Group& group = {}) const;

  const std::vector<reuse::Site>& sites() const { return sites_; }
  /// The published settings, where there are any.
  virtual reuse::PabOptions pab() const = 0;

 protected:
  struct Geometry {
    int64_t channels, out_channels, text_width;
    std::array<int64_t, 3> patch;  ///< frames, height, width
    bool channels_first = false;   ///< in a predicted patch
  };

  /// One call on this rank's samples.
  struct Pass {
    DenoiserInput input;
    std::array<int64_t, 3> grid;  ///< of patches
    Group group;                  ///< that shares these samples
    reuse::Cache& cache;

    int64_t samples() const { return input.text.size(0); }
    int64_t words() const { return input.text.size(1); }
    int64_t video_tokens() const { return grid[0] * grid[1] * grid[2]; }
    /// The frame, the row and the column of each of some tokens.
    Tensors coordinates(Range tokens) const;
    /// compute(), or what the schedule has for it.
    Tensors visit(reuse::Site site, const std::function<Tensors()>& compute) const;
    /// Adds a site's branch and gate, as computed or as the schedule has them.
    void add(nn::GatedStream& x, reuse::Site site, const std::function<Tensors()>& compute) const;
    /// Runs blocks(x), or adds what they would have added.
    void stack(nn::GatedStream& x, const std::function<void()>& blocks) const;
  };

  explicit Denoiser(const Geometry& geometry) : geometry_(geometry) {}

  /// The tokens of each sample that a rank of pass.group works on.
  virtual Range tokens_of(const Pass& pass, int64_t rank) const;
  /// From [samples * these tokens, a patch's values] to the same for the prediction.
  virtual Tensor predict(const Tensor& patches, Range tokens, const Pass& pass) const = 0;

  void add_sites(int64_t blocks, std::initializer_list<reuse::Kind> kinds);
  /// A convolution whose stride is its size, with diffusers' `kernel` dims.
  nn::LinearOptions patch_embedding(const std::string& name, int64_t width,
                                    std::vector<int64_t> kernel, bool bias = true) const;
  nn::LinearOptions patch_prediction(int64_t width) const;
  /// `name`.linear_1, an activation, and `name`.linear_2.
  static nn::MlpOptions two_layers(const std::string& name, int64_t inputs, int64_t width,
                                   ops::Activation activation);
  static nn::MlpOptions feed_forward(const std::string& name, int64_t width, int64_t hidden,
                                     ops::Activation activation);

 private:
  void check(const DenoiserInput& input) const;
  int64_t patch_size() const {
    return geometry_.patch[0] * geometry_.patch[1] * geometry_.patch[2];
  }

  Geometry geometry_;
  std::vector<reuse::Site> sites_;
};

}  // namespace lambent::models
