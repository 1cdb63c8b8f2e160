#include <gtest/gtest.h>

#include "lambent/engine/pipeline_schedule.h"

namespace lambent {
namespace {

TEST(PipelineSchedule, WaitsAsLongAsThePapersSay) {
  for (const int64_t stages : {1, 2, 3, 8}) {
    for (const int64_t count : {2 * stages, 5 * stages + 1}) {
      EXPECT_EQ(pipeline_span({stages, count, false}, {}), 3 * count + 3 * (stages - 1));
      EXPECT_EQ(pipeline_span({stages, count, true}, {}), 3 * count + (stages - 1));
    }
  }
}

void check_order(const PipelineShape& shape, int64_t stage) {
  std::vector<int64_t> done(3);
  for (const auto [kind, index] : pipeline_schedule(shape, stage)) {
    EXPECT_EQ(index, done[kind]++);
    EXPECT_TRUE(done[0] >= done[1] && done[1] >= done[2] && done[0] - done[2] <= shape.stages);
  }
  EXPECT_EQ(done, std::vector<int64_t>(3, shape.micro_batches));
}

TEST(PipelineSchedule, DoesEachThingOnceInOrderAndHoldsNoMoreThanTheStages) {
  for (const bool zero_bubble : {false, true}) {
    for (const int64_t count : {1, 3, 9}) {
      for (int64_t stage = 0; stage < 4; ++stage) check_order({4, count, zero_bubble}, stage);
    }
  }
}

}  // namespace
}  // namespace lambent
