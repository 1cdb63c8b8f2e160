#include "lambent/models/readout.h"

namespace lambent::models {

Readout::Readout(Store& store, const TransformerConfig& c)
    : activation_(c.activation),
      pooler_dropout_(c.pooler_dropout.value_or(0)),
      site_(first_site(c.layers)) {
  const TransformerNames& names = c.names;
  if (c.final_norm) final_norm_.emplace(store, names.body + names.final_norm, c.width, c.norm);
  if (c.embedding_width != c.width) {
    project_out_.emplace(
        store, c.linear({{names.body + names.project_out, c.embedding_width}}, c.width, false));
  }
  if (!names.transform.empty()) {
    transform_.emplace(store, c.linear({{names.transform, c.width}}, c.width, true));
    transform_norm_.emplace(store, names.transform_norm, c.width, c.norm);
  }
  if (!names.pooler.empty())
    pooler_.emplace(store, c.linear({{names.body + names.pooler, c.width}}, c.width, true));
}

Tensor Readout::operator()(nn::Stream x, const nn::Batch& batch) const {
  const Tensor y = final_norm_ ? (*final_norm_)(x) : x.settled();
  if (transform_) {
    const Tensor hidden = transform_->without_bias(y);
    x = {.branch = ops::activate(hidden, transform_->bias(), activation_)};
    return (*transform_norm_)(x);
  }
  if (pooler_)
    return batch.dropout(pooler_dropout_, site_, /*labelled_only=*/true)((*pooler_)(y).tanh());
  return project_out_ ? (*project_out_)(y) : y;
}

}  // namespace lambent::models
