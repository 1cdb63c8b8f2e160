#include "lambent/plan/hardware.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "lambent/base/error.h"
#include "lambent/base/system.h"

namespace lambent::plan {
namespace {

struct Card {
  int64_t gibibytes, ranks_per_node;
  double tflops, link;
};

/// A card's rate is half of its maker's dense bf16 figure, and its link the maker's, one way. The
/// CPU's are for one core.
const std::map<std::string, Card>& cards() {
  static const std::map<std::string, Card> kCards{{"cpu", {0, 256, 0.35, 10}},
                                                  {"rtx4090", {24, 8, 82, 25}},
                                                  {"a100", {80, 8, 156, 300}},
                                                  {"h100", {80, 8, 495, 450}}};
  return kCards;
}

double bytes_a_second(const std::string& network) {
  const size_t dash = network.find('-');
  const std::string kind = network.substr(0, dash);
  int64_t gigabits = 0;
  const char* end = network.data() + network.size();
  const bool whole = std::from_chars(network.data() + dash + 1, end, gigabits).ptr == end;
  require((kind == "ethernet" || kind == "infiniband") && whole && gigabits > 0,
          "--network must be ethernet-N or infiniband-N, for N Gbit/s; not '", network, "'.");
  return static_cast<double>(gigabits) * 1e9 / 8 * (kind == "ethernet" ? 0.8 : 0.9);
}

}  // namespace

double Hardware::rate(int64_t stride, int64_t size) const {
  if (stride * size <= ranks_per_node) return link;
  // Neighbours in a node share one crossing, and all the node's rings share its link.
  const int64_t neighbours = std::max<int64_t>(ranks_per_node / stride, 1);
  return std::min(link,
                  network * static_cast<double>(neighbours) / static_cast<double>(ranks_per_node));
}

Hardware hardware_for(const PlanOptions& o) {
  const Card& card = cards().at(o.card);
  const int64_t per_node = std::min(o.ranks_per_node.value_or(card.ranks_per_node), o.ranks);
  const bool cpu = o.card == "cpu";
  int64_t memory = cpu ? available_memory(per_node) : card.gibibytes << 30U;
  if (!o.memory.empty()) memory = parse_bytes(o.memory);
  return {cpu,
          memory,
          per_node,
          1e12 * o.tflops.value_or(card.tflops),
          1e9 * o.link.value_or(card.link),
          bytes_a_second(o.network)};
}

}  // namespace lambent::plan
