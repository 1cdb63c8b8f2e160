#include "lambent/train/trainer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "lambent/base/error.h"

namespace lambent {
namespace {

class OwnBatches : public testing::Test {
 protected:
  void TearDown() override { remove_all(folder_); }

  Trainer trainer(const std::string& name) const {
    return Trainer({.model = "tiny", .data = {kOwnBatches}, .out = folder_ / name, .steps = 8});
  }

  Path folder_ = Path(testing::TempDir()) / concat("lambent-own-batches-", getpid());
  std::vector<nn::Example> batch_{nn::next_token_example({5, 6, 7, 8, 9}),
                                  nn::next_token_example({1, 2, 3, 4}, {0, 2})};
};

TEST_F(OwnBatches, ACallerStepsTheTrainerAndSavesTheModel) {
  Trainer run = trainer("run");
  const StepReport first = run.step(batch_).value();
  EXPECT_EQ(first.tokens, 9);
  double last = first.loss;
  while (run.steps_done() < run.steps()) last = run.step(batch_).value().loss;
  EXPECT_LT(last, first.loss / 2);
  run.save_model();
  EXPECT_TRUE(exists(folder_ / "run/model/model.safetensors"));
}

TEST_F(OwnBatches, ACancelledStepChangesNothing) {
  Trainer plain = trainer("plain");
  Trainer cancelled = trainer("cancelled");
  for (const int polls : {1, 7}) {  // in the forward pass, and in the backward
    int heard = 0;
    EXPECT_FALSE(cancelled.step(batch_, [&] { return ++heard == polls; }));
    EXPECT_EQ(cancelled.step(batch_).value().loss, plain.step(batch_).value().loss);
  }
  EXPECT_EQ(cancelled.steps_done(), 2);
}

TEST_F(OwnBatches, ABadExampleIsRefused) {
  Trainer run = trainer("run");
  EXPECT_THROW(run.step(), Error);
  batch_[1].tokens[0] = 2048;
  EXPECT_THROW(run.step(batch_), Error);
  EXPECT_EQ(run.steps_done(), 0);
}

}  // namespace
}  // namespace lambent
