#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/io/token_files.h"
#include "lambent/train/classes.h"
#include "lambent/train/source.h"

namespace lambent {
namespace {

using models::Objective;
using Ids = std::vector<int64_t>;

io::Sequence slice(const io::Sequence& whole, Range range) {
  const auto of = [&](const Ids& all) {
    return all.empty() ? all : Ids(all.begin() + range.begin, all.begin() + range.end);
  };
  io::Sequence part{of(whole.tokens), {0}, of(whole.types), of(whole.answers), whole.whole};
  for (const int64_t start : whole.documents) {
    if (start > range.begin && start < range.end) part.documents.push_back(start - range.begin);
  }
  return part;
}

/// One of `parts`, each of `length` tokens. What is left over joins the last, as a document.
io::Sequence part_of(const io::Sequence& whole, int64_t index, int64_t parts, int64_t length) {
  const int64_t size = std::ssize(whole.tokens);
  if (size <= parts * length) return slice(whole, even_part(size, parts, index));
  if (index + 1 < parts) return slice(whole, {index * length, (index + 1) * length});
  io::Sequence last = slice(whole, {index * length, size});
  const auto place = std::ranges::lower_bound(last.documents, length);
  if (place == last.documents.end() || *place != length) last.documents.insert(place, length);
  return last;
}

io::Sequence without_padding(const io::Sequence& row, std::optional<int64_t> padding) {
  int64_t length = std::ssize(row.tokens);
  while (row.whole && length > 1 && row.tokens[length - 1] == padding) --length;
  return slice(row, {0, length});
}

nn::Example next_token(const io::Sequence& whole, int64_t context) {
  io::Sequence s =
      whole.whole ? slice(whole, {0, std::min(std::ssize(whole.tokens), context)}) : whole;
  nn::Example example = nn::next_token_example(std::move(s.tokens), std::move(s.documents));
  for (size_t i = 1; i < s.answers.size(); ++i) {
    if (s.answers[i] == 0) example.labels[i - 1] = nn::kNoLabel;
  }
  return example;
}

/// Gives each document the start and the end that the cutting took from it.
nn::Example enclosed(const io::Sequence& s, const io::Vocabulary& vocabulary) {
  if (s.whole || s.tokens.empty() || !vocabulary.start || !vocabulary.end)
    return {.tokens = s.tokens, .documents = s.documents, .types = s.types};
  nn::Example example;
  example.documents.clear();
  Ids& out = example.tokens;
  for (size_t d = 0; d < s.documents.size(); ++d) {
    const auto first = s.tokens.begin() + s.documents[d];
    example.documents.push_back(std::ssize(out));
    if (*first != vocabulary.start) out.push_back(*vocabulary.start);
    out.insert(out.end(), first,
               d + 1 < s.documents.size() ? s.tokens.begin() + s.documents[d + 1] : s.tokens.end());
    if (out.back() != vocabulary.end) out.push_back(*vocabulary.end);
  }
  return example;
}

/// Of the tokens to predict, BERT hides 80%, swaps 10% for any other and leaves 10% as they are.
nn::Example masked(nn::Example example, const io::Vocabulary& vocabulary, double rate, Key key) {
  example.labels.assign(example.tokens.size(), nn::kNoLabel);
  for (size_t i = 0; i < example.tokens.size(); ++i) {
    int64_t& token = example.tokens[i];
    const double draw = key.at(i).uniform() / rate;
    if (draw >= 1 || vocabulary.special.contains(token)) continue;
    example.labels[i] = token;
    if (draw < 0.9) token = static_cast<int64_t>(key.at(i).at(0).bits() % vocabulary.size);
    if (draw < 0.8) token = vocabulary.mask.value();
  }
  return example;
}

/// Shortens the longer text of a pair first. Each keeps its last token, the separator.
nn::Example classified(io::Sequence s, int64_t context, int64_t label) {
  const int64_t size = std::ssize(s.tokens);
  if (size > context) {
    const int64_t border = s.types.empty() ? size : std::ranges::count(s.types, 0);
    const int64_t second = std::min(size - border, std::max(context - border, context / 2));
    for (Ids* values : {&s.tokens, &s.types}) {
      if (values->empty()) continue;
      if (second > 0) values->erase(values->begin() + border + second - 1, values->end() - 1);
      values->erase(values->begin() + context - second - 1, values->begin() + border - 1);
    }
  }
  Ids labels(s.tokens.size(), nn::kNoLabel);
  labels[0] = label;
  return {.tokens = std::move(s.tokens), .labels = std::move(labels), .types = std::move(s.types)};
}

io::Vocabulary vocabulary_for_masks(const models::TransformerConfig& config, const Path& folder) {
  io::Vocabulary vocabulary = io::read_vocabulary(folder).value_or(
      io::Vocabulary{.size = config.vocabulary, .mask = config.mask_token});
  require(vocabulary.mask >= 0 && vocabulary.mask < config.vocabulary, "the tokenizer in ",
          folder.string(),
          " has no mask token in the model's vocabulary, which BERT needs; name "
          "another with --tokenizer.");
  vocabulary.size = std::min(vocabulary.size, config.vocabulary);
  return vocabulary;
}

}  // namespace

Source text_source(const std::vector<Path>& files, const models::TransformerConfig& config,
                   const SourceOptions& options) {
  const Objective objective = config.objective;
  const io::Vocabulary vocabulary = objective == Objective::masked_token
                                        ? vocabulary_for_masks(config, options.preprocessor)
                                        : io::Vocabulary{};
  const int64_t margin = vocabulary.start && vocabulary.end ? 2 : 0;
  const int64_t context = options.context;
  const int64_t length = context - margin;
  const int64_t longer = std::max(options.later_context, context);
  require(length >= 2, "--context ", context, " leaves no room between the start and the end.");
  const auto tokens = std::make_shared<io::TokenFiles>(
      files, config.vocabulary, io::Cutting{longer, margin, objective == Objective::classify});
  require(longer == context || tokens->streams(),
          "--second-context needs running text or 1-D token ids, not rows or whole examples.");

  const int64_t parts = (longer - margin) / length;
  Source source{.size = tokens->size() * parts,
                .parts = parts,
                .longest = tokens->longest(),
                .too_long = tokens->too_long(),
                .fingerprint = tokens->fingerprint()};
  if (longer > context) source.longest = longer - (parts - 1) * length + margin;
  const auto labels = std::make_shared<ClassLabels>();
  for (size_t i = 0; i < files.size() && objective == Objective::classify; ++i)
    source.fingerprint += labels->add(files[i], tokens->of_file(i).size(), config.classes);

  source.read = [=, padding = config.padding, types = config.token_types, rate = options.mask_rate](
                    int64_t index, Key key, bool /*training*/) {
    io::Sequence s = (*tokens)[index / parts];
    if (longer > context) s = part_of(s, index % parts, parts, length);
    if (objective == Objective::next_token) return next_token(s, context);
    for (const int64_t type : s.types) {
      require(type >= 0 && type < types, "the data has the token type ", type,
              ", but the model's type_vocab_size is ", types, ".");
    }
    s = without_padding(s, padding);
    return objective == Objective::classify
               ? classified(s, context, (*labels)[index])
               : masked(enclosed(s, vocabulary), vocabulary, rate, key);
  };
  return source;
}

}  // namespace lambent
