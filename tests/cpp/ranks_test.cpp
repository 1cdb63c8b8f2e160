#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "lambent/base/error.h"
#include "lambent/mesh/collectives.h"
#include "lambent/mesh/local_ranks.h"
#include "lambent/tensor/autograd.h"

namespace lambent {
namespace {

/// For a linear f, <f(x), y> = <x, f'(y)> once both are summed over the ranks.
void require_transpose(const Group& world, const std::function<Tensor(const Tensor&)>& f) {
  const Tensor x = at::randn({6, 5}, at::kDouble).add_(world.rank()).requires_grad_();
  const Tensor out = f(x);
  const Tensor y = at::randn(out.sizes(), at::kDouble).sub_(world.rank());
  ops::backpropagate({out}, {y});
  const Tensor difference = ((out * y).sum() - (x * x.grad()).sum()).detach();
  world.all_reduce(difference);
  require(difference.abs().item<double>() < 1e-9, "off by ", difference.item<double>());
}

TEST(Ranks, TheBackwardPassOfEachCollectiveIsItsTranspose) {
  const auto body = [](const Cluster& cluster) {
    const Group& world = cluster.world;
    require_transpose(world, [&](const Tensor& x) { return all_reduce(x, world); });
    require_transpose(world, [&](const Tensor& x) { return all_gather(x, world); });
    require_transpose(world, [&](const Tensor& x) { return reduce_scatter(x, world); });
    const std::vector<int64_t> sent{0, 2, 4};
    const std::vector<int64_t> received(3, sent[world.rank()]);
    require_transpose(world, [&](const Tensor& x) { return all_to_all(x, received, sent, world); });
    return "done";
  };
  EXPECT_EQ(LocalRanks({.ranks = 3}, body).wait(), std::vector<std::string>(3, "done"));
}

TEST(Ranks, EachAxisOfTheMeshHasItsOwnMembers) {
  at::arange(1 << 20).sum();  // the fork comes after OpenMP has made its threads
  const auto body = [](const Cluster& cluster) {
    const Mesh mesh(cluster, {.data = 1, .sequence = 2, .rows = 2, .columns = 3});
    std::string members;
    for (const Group* group : {&mesh.columns, &mesh.rows, &mesh.sequence, &mesh.holders}) {
      for (const auto& rank : group->share({cluster.world.rank()})) members += concat(rank[0], " ");
      members += "| ";
    }
    return members;
  };
  EXPECT_EQ(LocalRanks({.ranks = 12}, body).wait()[10], "9 10 11 | 7 10 | 4 10 | 1 4 7 10 | ");
}

TEST(Ranks, TheRankThatThrowsIsBlamedAndNotThoseThatLoseIt) {
  LocalRanks ranks({.ranks = 3}, [](const Cluster& cluster) {
    require(cluster.world.rank() != 2, "the cause.");
    cluster.world.barrier();
    return "";
  });
  try {
    ranks.wait();
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "rank 2: the cause.");
  }
}

}  // namespace
}  // namespace lambent
