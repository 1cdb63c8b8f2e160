#include "lambent/video/shapes.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "lambent/base/error.h"
#include "lambent/kernels/runtime.h"

namespace lambent::video::shapes {
namespace {

constexpr auto kWords =
    std::to_array<std::string_view>({"red", "green", "blue", "yellow", "cyan", "magenta", "circle",
                                     "square", "triangle", "left", "right", "up", "down"});
constexpr auto kFillers =
    std::to_array<std::string_view>({"a", "the", "is", "to", "moving", "moves"});
constexpr std::array<Range, 3> kSlots{{{0, 6}, {6, 9}, {9, 13}}};  // colours, shapes, directions
constexpr std::array<std::array<float, 3>, 6> kColours{
    {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {1, 1, 0}, {0, 1, 1}, {1, 0, 1}}};

/// From the outline, for a point (x, y) from the centre. Negative inside.
float distance(int64_t shape, float x, float y, float radius) {
  if (shape == 0) return std::sqrt(x * x + y * y) - radius;
  if (shape == 1) return std::max(std::abs(x), std::abs(y)) - 0.85F * radius;
  return std::max(y - 0.85F * radius, 0.866F * std::abs(x) - 0.5F * y - 0.5F * radius);
}

void render(Key key, const std::array<int64_t, 3>& choice, float* pixels) {
  const auto between = [&](std::string_view name, float low, float high) {
    return low + (high - low) * static_cast<float>(key.at(name).uniform());
  };
  const float radius = between("radius", 5, 6.5);
  const float travel = between("travel", 11, 13);
  // It ends near the edge that it heads for. Were a clip in reverse as likely as any other, only a
  // product of place, frame and word would tell left from right, which a short run does not find.
  const float margin = between("margin", radius - 1, radius + 1);
  const float lane = between("lane", radius + 1, kSide - radius - 1);
  const bool vertical = choice[2] >= 2;
  constexpr int64_t kPlane = kFrames * kSide * kSide;
  for (int64_t frame = 0; frame < kFrames; ++frame) {
    const float from_edge =
        margin + travel * static_cast<float>(kFrames - 1 - frame) / (kFrames - 1);
    const float along = choice[2] % 2 == 0 ? from_edge : kSide - from_edge;
    for (int64_t row = 0; row < kSide; ++row) {
      for (int64_t column = 0; column < kSide; ++column) {
        const float x = static_cast<float>(column) + 0.5F - (vertical ? lane : along);
        const float y = static_cast<float>(row) + 0.5F - (vertical ? along : lane);
        const float cover = std::clamp(0.5F - distance(choice[1], x, y, radius), 0.0F, 1.0F);
        for (int64_t c = 0; c < 3; ++c)
          pixels[c * kPlane + (frame * kSide + row) * kSide + column] =
              cover * kColours[choice[0]][c];
      }
    }
  }
}

}  // namespace

Tensor encode(const std::string& prompt) {
  std::string plain;
  for (const unsigned char letter : prompt)
    plain += std::ispunct(letter) != 0 ? ' ' : static_cast<char>(std::tolower(letter));
  Tensor text = at::zeros({std::ssize(kSlots), std::ssize(kWords)});
  std::array<std::string, kSlots.size()> said;
  std::istringstream words(plain);
  for (std::string word; words >> word;) {
    if (std::ranges::count(kFillers, word) > 0) continue;
    const int64_t index = std::ranges::find(kWords, word) - kWords.begin();
    require(index < std::ssize(kWords), "the built-in model does not know the word '", word,
            "'. As in 'a red circle moving left', it knows ", alternatives(kWords),
            ", and passes over ", alternatives(kFillers), ".");
    const int64_t slot =
        std::ranges::find_if(kSlots, [&](Range r) { return index < r.end; }) - kSlots.begin();
    require(said[slot].empty() || said[slot] == word,
            "the built-in model draws one shape, with one colour and one direction; choose ",
            said[slot], " or ", word, ".");
    said[slot] = word;
    text[slot][index] = 1;
  }
  return text;
}

Clips draw(const std::vector<Key>& keys) {
  const int64_t count = std::ssize(keys);
  Clips clips{pooled_empty({count, 3, kFrames, kSide, kSide}, at::kFloat),
              at::zeros({count, std::ssize(kSlots), std::ssize(kWords)})};
  auto text = clips.text.accessor<float, 3>();
  kernels::parallel_tasks(count, [&](int64_t i) {
    std::array<int64_t, 3> choice{};
    for (int64_t slot = 0; slot < 3; ++slot) {
      choice[slot] = static_cast<int64_t>(keys[i].at(slot).bits() % kSlots[slot].size());
      const bool left_out = keys[i].at("no prompt").uniform() < 0.1 ||
                            keys[i].at("no word").at(slot).uniform() < 0.05;
      text[i][slot][kSlots[slot].begin + choice[slot]] = left_out ? 0 : 1;
    }
    render(keys[i], choice, clips.pixels.data_ptr<float>() + i * clips.pixels.stride(0));
  });
  return clips;
}

}  // namespace lambent::video::shapes
