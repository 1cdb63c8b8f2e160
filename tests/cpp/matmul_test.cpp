#include "lambent/ops/matmul.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "lambent/kernels/dispatch.h"

namespace lambent {
namespace {

class Matmul : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { kernels::set_instruction_set(GetParam()); }
  void TearDown() override { kernels::set_instruction_set(kernels::instruction_sets()[0]); }
};

/// With room between its lines.
Tensor random_matrix(int64_t rows, int64_t columns, at::ScalarType dtype, bool transposed) {
  if (transposed) return random_matrix(columns, rows, dtype, /*transposed=*/false).t();
  return at::randn({rows, columns + 3}).to(dtype).narrow(1, 1, columns);
}

/// The bits of `form` choose the types, the transpositions and accumulation.
void expect_product(int64_t m, int64_t n, int64_t k, unsigned form) {
  const auto has = [&](unsigned bit) { return (form >> bit & 1U) != 0; };
  const at::ScalarType dtype = has(0) ? at::kBFloat16 : at::kFloat;
  const Tensor a = random_matrix(m, k, dtype, has(1));
  const Tensor b = random_matrix(k, n, dtype, has(2));
  const Tensor out = random_matrix(m, n, has(3) ? at::kFloat : dtype, /*transposed=*/false);
  const Tensor bias = at::randn({n});
  Tensor expected = a.to(at::kDouble).mm(b.to(at::kDouble)) + bias;
  if (has(3)) expected += out;
  ops::matmul_into(out, a, b, has(3), bias);
  const double allowed = out.scalar_type() == at::kFloat ? 1e-5 : 8e-3;
  EXPECT_LE((out - expected).norm().item<double>(), allowed * expected.norm().item<double>())
      << m << " x " << n << " x " << k << ", form " << form;
}

TEST_P(Matmul, MatchesFloat64OnOddShapesInEveryForm) {
  at::manual_seed(0);
  const int64_t shapes[][3] = {{1, 9, 1},      {3, 70, 33},   {5, 1, 7},      {17, 65, 129},
                               {130, 63, 2},   {9, 20, 0},    {33, 40, 3201}, {6, 2100, 1700},
                               {150, 900, 31}, {40, 1000, 9}, {2, 1030, 300}};
  for (const auto& [m, n, k] : shapes) {
    for (unsigned form = 0; form < 16; ++form) expect_product(m, n, k, form);
  }
}

TEST_P(Matmul, TakesExpandedOperands) {
  at::manual_seed(0);
  for (const int64_t m : {2, 40, 150}) {
    const Tensor a = at::randn({1, 50}).expand({m, 50});
    const Tensor b = at::randn({1, 50}).expand({70, 50}).t();
    const Tensor out = at::randn({m, 70});
    ops::matmul_into(out, a, b);
    EXPECT_TRUE(out.allclose(a.mm(b), 1e-4, 1e-4)) << m;
  }
}

TEST_P(Matmul, SumsRows) {
  at::manual_seed(0);
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const Tensor x = random_matrix(1001, 37, dtype, /*transposed=*/false);
    EXPECT_TRUE(ops::sum_rows(x).allclose(x.to(at::kDouble).sum(0).to(at::kFloat), 1e-5, 1e-4));
  }
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, Matmul, testing::ValuesIn(kernels::instruction_sets()),
                         [](const auto& set) { return set.param; });

}  // namespace
}  // namespace lambent
