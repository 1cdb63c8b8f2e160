#include "lambent/state/assembler.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

namespace lambent {

Assembler::Assembler(const Store& store)
    : store_(store), mine_(store.tensors().size()), all_(store.tensors().size()) {
  constexpr size_t kNumbers = 5;  // for a piece
  std::vector<int64_t> listed;
  for (size_t i = 0; i < store.holdings().size(); ++i) {
    const auto& [tensor, box, offset] = store.holdings()[i].piece;
    if (!store.holdings()[i].counted) continue;
    mine_[tensor].push_back(i);
    listed.insert(listed.end(), {static_cast<int64_t>(tensor), box.rows.begin, box.rows.end,
                                 box.columns.begin, box.columns.end});
  }
  const Group& world = store.mesh().world;
  listed.resize(std::ranges::max(world.share({std::ssize(listed)}))[0], kNone);
  const auto lists = world.share(listed);
  for (size_t rank = 0; rank < lists.size(); ++rank) {
    for (size_t i = 0; i < listed.size() && lists[rank][i] != kNone; i += kNumbers) {
      const int64_t* n = &lists[rank][i];
      all_[n[0]].emplace_back(rank, Box{{n[1], n[2]}, {n[3], n[4]}});
    }
  }
}

Tensor Assembler::gather(const std::vector<int64_t>& wanted, const Tensors& values) const {
  const Group& world = store_.mesh().world;
  const auto options = at::device(store_.options().device).dtype(at::kFloat);
  const int64_t own = wanted[world.rank()];
  std::vector<int64_t> sent(world.size());
  std::vector<int64_t> received(world.size());
  Tensors parts;
  for (int64_t rank = 0; rank < world.size(); ++rank) {
    if (wanted[rank] == kNone) continue;
    for (const size_t holding : mine_[wanted[rank]])
      sent[rank] += parts.emplace_back(values[holding]).numel();
  }
  const Pager::Pin pin = store_.pin(parts, Pager::kRead);
  const bool borrows = parts.size() == 1 && !store_.options().pager;
  Tensor flat = borrows ? dense(parts[0], at::kFloat)
                        : pooled_empty({std::reduce(sent.begin(), sent.end())}, options);
  if (!borrows && !parts.empty()) at::cat_out(flat, parts);
  if (!world.alone()) {
    if (own != kNone) {
      for (const auto& [rank, box] : all_[own]) received[rank] += box.size();
    }
    const Tensor outgoing =
        std::exchange(flat, pooled_empty({std::reduce(received.begin(), received.end())}, options));
    world.all_to_all(flat, outgoing, received, sent);
  }
  if (own == kNone) return {};

  const LogicalTensor& logical = store_.tensors()[own];
  if (all_[own].size() == 1)
    return logical.to_checkpoint(flat.view({logical.rows, logical.columns}));
  const Tensor whole = pooled_empty({logical.rows, logical.columns}, options);
  int64_t offset = 0;
  for (const auto& [rank, box] : all_[own]) {
    box.of(whole).copy_(
        Piece{.box = box, .offset = std::exchange(offset, offset + box.size())}.in(flat));
  }
  return logical.to_checkpoint(whole);
}

Tensor Assembler::everywhere(size_t tensor, const Tensors& values) const {
  return gather(std::vector<int64_t>(store_.mesh().world.size(), static_cast<int64_t>(tensor)),
                values)
      .clone();
}

Tensors Assembler::field(Tensor Store::Holding::* member) const {
  Tensors values;
  for (const Store::Holding& holding : store_.holdings()) values.push_back(holding.*member);
  return values;
}

}  // namespace lambent
