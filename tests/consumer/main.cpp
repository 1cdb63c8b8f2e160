#include <lambent/train/trainer.h>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  lambent::Trainer({.model = "tiny", .data = {arguments[1]}, .out = arguments[2], .steps = 10})
      .run();
}
