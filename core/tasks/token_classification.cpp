// Giving each word of a text a class, as in finding names or parts of speech. A row has a label for each token. A
// word's first token has its class, and all others have kIgnoredLabel.
#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/data/examples/column_advice.h"
#include "core/data/examples/encoder.h"
#include "core/data/examples/record_parts.h"
#include "core/ir/ops/movement.h"
#include "core/spec/yaml.h"
#include "core/tasks/classes.h"
#include "core/tasks/collate.h"
#include "core/tasks/inputs.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace token_classification {
namespace {

// Columns.

Field label_field() { return {"labels", FieldType::class_id, Per::token}; }

std::vector<std::string> list_columns_of(const DataRecord& record) {
  std::vector<std::string> lists;
  for (const auto& [name, datum] : record.columns) {
    if (datum.as<Datum::List>() != nullptr && name.size() <= 40) lists.push_back(yaml_string(name));
  }
  return lists;
}

std::string advise_on_query(const DataRecord& record, const ColumnMatcher& /*matcher*/) {
  const std::vector<std::string> lists = list_columns_of(record);
  if (lists.empty()) return R"(Give each text as a list of words, as in {"tokens": ["Ada", "sings", "."]})";
  return advise_mapping("tokens: " + lists[0]);
}

std::string advise_on_example(const DataRecord& record, const ColumnMatcher& /*matcher*/) {
  const std::vector<std::string> lists = list_columns_of(record);
  if (lists.size() < 2)
    return R"(Give words and their labels, as in {"tokens": ["Ada", "sings"], "labels": ["B-PER", "O"]})";
  return advise_mapping(fmt::format("tokens: {}, labels: {}", lists.front(), lists.back()));
}

// Ids come first, since a set that was tokenized may keep its words. With labels, they could be meant for other tasks.
Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  const std::vector<Column> beside_ids{"attention_mask", "token_type_ids"};
  if (reading == Reading::queries) {
    return {.forms = {{Form::token_ids, {"input_ids"}, {}, beside_ids}, {Form::other, {"tokens"}}},
            .wanted = "'tokens' or 'input_ids'",
            .advise = advise_on_query};
  }
  return {
      .forms = {{Form::token_ids, {"input_ids"}, {"labels"}, beside_ids},
                {.inputs = {"tokens"}, .answers = {"labels"}, .evidence = Evidence::strong},
                {.inputs = {"tokens"}, .answers = {spelling_of("labels", "ner_tags")}, .evidence = Evidence::strong}},
      .wanted =
          "'tokens' with 'labels' or 'ner_tags', or 'input_ids' with 'labels', one of which token_classification needs",
      .usual = "'tokens' and 'labels'",
      .advise = advise_on_example};
}

// From records to examples.

std::vector<std::string> words_in(const MatchedRecord& record) {
  const Datum::Member& column = record.at("tokens");
  std::vector<std::string> words;
  for (const Datum& item : list_in(column, record.place, "a list of words")) {
    const auto* word = item.as<std::string>();
    if (word == nullptr) {
      fail_at(record.place, fmt::format("{}[{}] must be a word in double quotes, and is {}; if the list holds token "
                                        "ids, set dataset.columns: {{input_ids: {}}}",
                                        column.name, words.size(), kind_of(item), yaml_string(column.name)));
    }
    words.push_back(*word);
  }
  return words;
}

// A byte-level tokenizer keeps the space in the token after it, and so has no sign of where a lone word begins.
void note_joined_words(std::span<const std::string> words, ExampleEncoder& encoder) {
  if (words.size() < 2 || std::ranges::any_of(words, [](const auto& word) { return word.starts_with(' '); })) return;
  std::vector<int32_t> ids;
  for (const char* word : {"a", "b"}) encoder.tokenizer().encode(word, ids);
  if (encoder.tokenizer().decode(ids) != "ab") return;
  encoder.findings().note(
      "this tokenizer puts no space between the words of 'tokens', as in transformers. For the tokens of running text, "
      "begin each word with a space, or for GPT-2 and RoBERTa set add_prefix_space to true in tokenizer_config.json");
}

// Each word is tokenized alone, as with transformers' is_split_into_words. Its first token gets its label.
Example encode_words(std::span<const std::string> words, std::span<const int32_t> word_labels, const FilePlace& place,
                     ExampleEncoder& encoder) {
  note_joined_words(words, encoder);
  Example example{.input = {.frame = encoder.tokenizer().frame()}, .place = place};
  FramedText& input = example.input;
  std::vector<int32_t> labels;
  for (size_t word = 0; word < words.size(); ++word) {
    const size_t first = input.ids.size();
    encoder.tokenize(words[word], input.ids);
    if (input.ids.size() == first) {
      encoder.findings().note("some words are blank to the tokenizer, and are left out");
      continue;
    }
    labels.resize(input.frame.before.size() + first, kIgnoredLabel);
    labels.push_back(word_labels[word]);
  }
  labels.resize(input.size(), kIgnoredLabel);
  example.labels = FramedText{std::move(labels)};
  encoder.check_tokenized(input.joined(), place);
  return example;
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  if (record.form == Form::token_ids) return only(encoder.encode_input(record));
  const std::vector<std::string> words = words_in(record);
  const std::vector<int32_t> labels = encoder.classes().ids_of(record);
  if (labels.size() != words.size()) {
    fail_at(record.place, fmt::format("'{}' has {} for {}; give one for each word", record.at("labels").name,
                                      counted(std::ssize(labels), "label"), counted(std::ssize(words), "word")));
  }
  return only(encode_words(words, labels, record.place, encoder));
}

std::vector<int32_t> counting_up(int64_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// A query's labels number its answers: one for each word, or for each of its ids.
Example encode_query(const MatchedRecord& record, ExampleEncoder& encoder) {
  if (record.form == Form::token_ids) {
    Example query = encoder.encode_input(record);
    query.answers = query.input.size();
    query.labels = FramedText{counting_up(query.answers)};
    return query;
  }
  const std::vector<std::string> words = words_in(record);
  Example query = encode_words(words, counting_up(std::ssize(words)), record.place, encoder);
  if (query.input.ids.empty()) fail_empty_query(record.place);
  query.answers = std::ssize(words);
  return query;
}

// Training.

bool has_head(const Model& model) { return model.classify_tokens != nullptr; }

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  return token_fields_and({targets_field(label_field())});
}

Value logits_of(const Scope& root, const Model& model, BatchShape shape) {
  const Value hidden = run_body(root, model, shape);
  root.graph().begin_block("classifier", Block::Kind::loss);
  const Value logits = model.classify_tokens(root, hidden, {"class", shape.classes});
  if (!root.is_training()) output(kScoresOutput, logits);
  return logits;
}

Value loss(const Scope& root, const Model& model, BatchShape shape) { return mean_loss(logits_of(root, model, shape)); }

// Evaluation.

// In a tally this follows each example, so that no entity runs on into the next.
constexpr int32_t kEndOfExample = -1;

void tally_tokens(const Batch& batch, BatchShape shape, std::span<const float> scores, Tally& tally) {
  const HostTensor& targets = batch.inputs.at(kTargetsInput);
  const HostTensor& segments = batch.inputs.at(kSegmentsInput);
  for (int64_t at = 0; at < std::ssize(targets); ++at) {
    if (targets[at] != kIgnoredLabel) {
      tally.predicted.push_back(best_class(scores.subspan(at * shape.classes, shape.classes)));
      tally.truth.push_back(targets[at]);
    }
    if ((at + 1) % shape.length == 0 || segments[at + 1] != segments[at]) {
      tally.predicted.push_back(kEndOfExample);
      tally.truth.push_back(kEndOfExample);
    }
  }
}

// "B-PER" begins an entity of the type PER. I is inside one, E ends one, S is a whole one, and O is outside any.
struct Tag {
  char prefix = 'O';
  std::string_view type;

  bool is_one_of(std::string_view prefixes) const { return prefixes.find(prefix) != kNowhere; }
  bool is_outside() const { return is_one_of("O."); }
};

Tag tag_of(std::string_view name) {
  if (name.empty()) return {};
  const size_t dash = name.find('-', 1);
  return {name[0], name.substr(dash == kNowhere ? 1 : dash + 1)};
}

// Its first place, the place after its last, and its type.
using Entity = std::tuple<size_t, size_t, std::string_view>;

// As leniently as seqeval's default and the CoNLL script: an I that continues nothing begins an entity too.
std::set<Entity> entities_in(std::span<const int32_t> classes, std::span<const std::string> class_names) {
  std::set<Entity> entities;
  Tag last;
  for (size_t at = 0, begin = 0; at < classes.size(); ++at) {
    const Tag tag = classes[at] == kEndOfExample ? Tag{} : tag_of(class_names[classes[at]]);
    const bool changes_type = tag.type != last.type;
    const bool ends =
        last.is_one_of("ES") || (last.is_one_of("BI") && tag.is_one_of("BSO")) || (!last.is_outside() && changes_type);
    const bool begins =
        tag.is_one_of("BS") || (last.is_one_of("ESO") && tag.is_one_of("EI")) || (!tag.is_outside() && changes_type);
    if (ends) entities.emplace(begin, at, last.type);
    if (begins) begin = at;
    last = tag;
  }
  return entities;
}

Measures measure(double /*loss*/, const Tally& tally, std::span<const std::string> class_names) {
  Tally words = tally;
  std::erase(words.predicted, kEndOfExample);
  std::erase(words.truth, kEndOfExample);
  const double right_words = accuracy(words.predicted, words.truth);
  // Parts of speech, and classes that are only numbers, mark no entities.
  const auto is_tag = [](const std::string& name) {
    return name == "O" || name.starts_with("B-") || name.starts_with("I-");
  };
  if (std::ranges::none_of(class_names, is_tag)) {
    return {{"eval_accuracy", right_words}, {"eval_macro_f1", macro_f1(words.predicted, words.truth)}};
  }
  const std::set<Entity> predicted = entities_in(tally.predicted, class_names);
  const std::set<Entity> truth = entities_in(tally.truth, class_names);
  const auto right = std::ranges::count_if(predicted, [&](const Entity& entity) { return truth.contains(entity); });
  const auto share_of = [&](size_t whole) {
    return right == 0 ? 0 : static_cast<double>(right) / static_cast<double>(whole);
  };
  return {{"eval_accuracy", right_words},
          {"eval_precision", share_of(predicted.size())},
          {"eval_recall", share_of(truth.size())},
          {"eval_f1", 2 * share_of(predicted.size() + truth.size())}};
}

// Prediction.

void add_pass(const Scope& root, const Model& model, BatchShape shape) { logits_of(root, model, shape); }

// The best class of each token, and its probability.
std::vector<Prediction> predict(std::span<const Row> rows, const Collation& collation, const RunPass& run) {
  const BatchShape shape = collation.shape;
  Batch batch;
  add_inputs(batch, token_fields(), rows, collation);
  const std::vector<float> scores = run(0, batch);
  std::vector<Prediction> predictions(rows.size());
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t token = 0; token < std::ssize(rows[row].input_ids); ++token) {
      const std::span logits = std::span(scores).subspan((row * shape.length + token) * shape.classes, shape.classes);
      predictions[row].tokens.push_back(best_class(logits));
      predictions[row].scores.push_back(std::ranges::max(probabilities_of(logits)));
    }
  }
  return predictions;
}

// A word that has no token, or was cut off, gets null.
Datum::Map answer(const Query& query, const Prediction& prediction, const Spelling& spelling) {
  Datum::List labels(query.answers);
  Datum::List scores(query.answers);
  for (size_t token = 0; token < query.labels.size(); ++token) {
    const int32_t word = query.labels[token];
    if (word == kIgnoredLabel) continue;
    labels[word] = spelling.label_of(prediction.tokens[token]);
    scores[word] = {double{prediction.scores[token]}};
  }
  return {{"prediction", {std::move(labels)}}, {"scores", {std::move(scores)}}};
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  std::vector<Insertion> labels;
  for (size_t token = 0; token < row.labels.size(); ++token) {
    if (row.labels[token] == kIgnoredLabel) continue;
    labels.push_back(
        {token + 1, fmt::format("{}{}{}", kOpenMark, spelling.class_names[row.labels[token]], kCloseMark)});
  }
  return fmt::format("--- row {}: {}, {} labelled\n{}\n", number, counted(std::ssize(row.input_ids), "token"),
                     format_count(std::ssize(labels)), text_with(row.input_ids, labels, spelling));
}

}  // namespace
}  // namespace token_classification

Task token_classification_task() {
  using namespace token_classification;
  return {.data = {.models = {ModelKind::decoder, ModelKind::encoder},
                   .labels = label_field(),
                   .columns = columns,
                   .encode = encode,
                   .encode_query = encode_query},
          .class_ending = "ForTokenClassification",
          .peft_type = "TOKEN_CLS",
          .has_head = has_head,
          .inputs = inputs,
          .loss = loss,
          .tally = tally_tokens,
          .measure = measure,
          .passes = {add_pass},
          .predict = predict,
          .answer = answer,
          .show = show,
          .legend = "A token's label follows it,"};
}

}  // namespace redco
