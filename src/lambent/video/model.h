#pragma once

#include "lambent/io/safetensors.h"
#include "lambent/models/denoiser.h"

namespace lambent::video {

/// The stem of diffusers' weight files.
constexpr const char* kWeightsStem = "diffusion_pytorch_model";

/// A denoiser with its weights, for generation.
class Model {
 public:
  /// From a diffusers transformer's folder.
  Model(const Path& folder, const Store::Options& options);
  /// Computes on these very tensors, with no copy, in their type and on their device.
  Model(const std::string& config, const io::NamedTensors& weights);

  const models::Denoiser& denoiser() const { return *denoiser_; }
  at::Device device() const { return store_.options().device; }

  /// The text of a file that holds a calibrated row of the stack, for this model alone.
  std::string schedule_file(const std::string& row) const;
  /// The row in such a file. Throws if it was made for another model.
  std::string scheduled_row(const Path& file) const;

 private:
  Store store_;
  std::unique_ptr<models::Denoiser> denoiser_;
  std::vector<int64_t> sizes_;  // together these tell models apart, in any precision
  std::vector<double> sample_;
};

}  // namespace lambent::video
