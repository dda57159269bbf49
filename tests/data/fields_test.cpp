// The cutter, the cache and the batcher serve a task that they have never heard of, from its declaration alone.
#include "core/data/examples/encoder.h"
#include "core/spec/keys.h"
#include "core/tasks/collate.h"
#include "core/tasks/inputs.h"
#include "tests/data/fixture.h"

namespace redco {
namespace {

using testing::ElementsAre;

// Two texts that do not see each other, a float for the pair, and two numbers for each token.
std::vector<Example> encode_scored_pair(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example example{.extra_fields = {{}}, .place = record.place};
  std::vector<int32_t>& ids = example.input.ids;
  encoder.tokenize(text_in(record.at("left"), record.place), ids);
  example.later_starts = {static_cast<int32_t>(ids.size())};
  encoder.tokenize(text_in(record.at("right"), record.place), ids);
  example.labels = FramedText{{word_of(static_cast<float>(*record.at("score").datum.as<double>()))}};
  for (const int32_t id : ids) example.extra_fields[0].insert(example.extra_fields[0].end(), {id, -id});
  return only(std::move(example));
}

Task scored_pair_task() {
  static const Field signs{"signs", FieldType::integer, Per::token, 2, 7};
  const auto columns = [](const DatasetOptions& /*options*/, Reading /*reading*/) {
    return Columns{.forms = {{Form::other, {"left", "right"}, {"score"}}}};
  };
  const auto inputs = [](const Collation& /*collation*/) {
    const auto copy = [](const InputSlot& slot) { std::ranges::copy(slot.row.extra_fields[0], slot.values.begin()); };
    return token_fields_and({{signs, copy}, targets_field({"score", FieldType::real, Per::example})});
  };
  return {.data = {.models = {ModelKind::decoder},
                   .labels = {"score", FieldType::real, Per::example},
                   .extra_fields = {signs},
                   .columns = columns,
                   .encode = encode_scored_pair},
          .inputs = inputs};
}

using FieldsTest = DataTest;

TEST_F(FieldsTest, DeclaredFieldsAreCutStoredAndPacked) {
  const Task task = scored_pair_task();
  const std::array tasks{&task.data};
  options.tasks = tasks;
  options.max_length = 3;
  use("a.json", R"({"left": "a", "right": "bcd", "score": 0.5} {"left": "e", "right": "f", "score": -2.5})");
  const Dataset dataset = prepare();
  const std::vector<Row> rows{dataset.row(0), dataset.row(1)};
  const Collation collation{{.rows = 1, .length = 16, .packed = true, .examples = 4}};
  const Batch batch = collate(task, rows, collation, pack_evenly(measure_rows(task, rows, collation), 1).places);
  const auto first = [&](const char* name, int count) {
    return HostTensor(batch.inputs.at(name).begin(), batch.inputs.at(name).begin() + count);
  };
  EXPECT_THAT(first("input_ids", 6), ElementsAre('a', 'b', 'c', 'e', 'f', 0));
  EXPECT_THAT(first("segments", 6), ElementsAre(1, 2, 2, 3, 4, 0));
  EXPECT_THAT(first("positions", 6), ElementsAre(0, 0, 1, 0, 0, 0));
  EXPECT_THAT(first("signs", 12), ElementsAre('a', -'a', 'b', -'b', 'c', -'c', 'e', -'e', 'f', -'f', 7, 7));
  EXPECT_THAT(batch.inputs.at("targets"), ElementsAre(word_of(0.5F), kIgnoredLabel, word_of(-2.5F), kIgnoredLabel));
  EXPECT_EQ(batch.trained_tokens, 2);
}

TEST_F(FieldsTest, EachNameThatTheSpecCanMapIsATasksColumn) {
  for (const std::string& name : find_key("dataset.columns")->words) {
    const auto takes_it = [&](const TaskData* task) {
      return std::ranges::any_of(task->columns(options, Reading::examples).forms,
                                 [&](const ColumnForm& form) { return form.has(name); });
    };
    EXPECT_TRUE(std::ranges::any_of(all_task_data(), takes_it)) << name;
  }
}

}  // namespace
}  // namespace redco
