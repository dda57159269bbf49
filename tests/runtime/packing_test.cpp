#include <gmock/gmock.h>

#include "core/tasks/collate.h"
#include "core/workload/prediction_shapes.h"
#include "core/workload/step_shapes.h"
#include "tests/harness/tiny_job.h"

namespace redco {
namespace {

using testing::ElementsAre;

constexpr int32_t kNone = kIgnoredLabel;

Batch packed_batch(std::span<const Row> rows, const BatchPart* part = nullptr) {
  const Task& task = task_of(TaskKind::causal_lm);
  const Collation collation{.shape = {.rows = 2, .length = 6, .packed = true, .picks = 4}, .is_for_training = true};
  const Packing packing = pack_into(measure_rows(task, rows, collation), collation.shape).value_or(Packing{});
  return collate(task, rows, collation, packing.places, part);
}

std::vector<RowSize> sizes_with(std::initializer_list<int32_t> lengths) {
  std::vector<RowSize> sizes;
  for (const int32_t length : lengths) sizes.push_back({length, 0, 1, length, static_cast<double>(length) * length});
  return sizes;
}

std::vector<int64_t> rows_of(const std::optional<Packing>& packing) {
  std::vector<int64_t> rows;
  for (const RowPlace& place : packing.value_or(Packing{}).places) rows.push_back(place.row);
  return rows;
}

TEST(Packing, JoinsRowsAndPicksTheirTrainedTokens) {
  const std::vector<int32_t> a{1, 2}, b{3, 4, 5, 6, 7}, c{8, 9, 10}, b_labels{kNone, kNone, kNone, 6, 7};
  const Batch batch = packed_batch(std::vector<Row>{{a, a}, {b, b_labels}, {c, c}});
  EXPECT_THAT(batch.inputs.at("input_ids"), ElementsAre(3, 4, 5, 6, 7, 0, 8, 9, 10, 1, 2, 0));
  EXPECT_THAT(batch.inputs.at("positions"), ElementsAre(0, 1, 2, 3, 4, 0, 0, 1, 2, 0, 1, 0));
  EXPECT_THAT(batch.inputs.at("segments"), ElementsAre(1, 1, 1, 1, 1, 0, 1, 1, 1, 2, 2, 0));
  EXPECT_THAT(batch.inputs.at("picks"), ElementsAre(2, 3, -1, -1, 0, 1, 3, -1));
  EXPECT_THAT(batch.inputs.at("targets"), ElementsAre(6, 7, kNone, kNone, 9, 10, 2, kNone));
  EXPECT_THAT(std::span(batch.inputs.at("pick_keys")).first(8), ElementsAre(0, 0, 1, 2, 0, 0, 1, 3));
  EXPECT_EQ(batch.tokens, 10);
  EXPECT_EQ(batch.trained_tokens, 5);
}

TEST(Packing, BalancesAttentionAsFarAsTheRoomAllows) {
  const std::vector<RowSize> sizes = sizes_with({8, 4, 4, 3, 3});
  EXPECT_THAT(rows_of(pack_into(sizes, {2, 14, true})), ElementsAre(0, 1, 1, 1, 1));
  EXPECT_THAT(rows_of(pack_into(sizes, {2, 11, true})), ElementsAre(0, 1, 1, 1, 0));
  EXPECT_FALSE(pack_into(sizes, {2, 10, true}));
  EXPECT_FALSE(pack_into(sizes, {.rows = 2, .length = 14, .packed = true, .examples = 2}));
  EXPECT_FALSE(pack_into(sizes, {4, 14}));
  EXPECT_THAT(rows_of(pack_into(sizes, {5, 8})), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Packing, APartHasItsOwnRowsAndTheWeightsOfTheWholeBatch) {
  const std::vector<int32_t> a{1, 2}, b{3, 4, 5, 6, 7}, c{8, 9, 10};
  const BatchPart part{{"input_ids", {{1, 1}}}, {"loss_weights", {{1, 1}}}, {"picks", {{0, 1}}}};
  const Batch batch = packed_batch(std::vector<Row>{{a, a}, {b, b}, {c, c}}, &part);
  const int32_t seventh = word_of(1.0F / 7);
  EXPECT_EQ(batch.inputs.size(), 3);
  EXPECT_THAT(batch.inputs.at("input_ids"), ElementsAre(8, 9, 10, 1, 2, 0));
  EXPECT_THAT(batch.inputs.at("loss_weights"), ElementsAre(seventh, seventh, seventh, 0));
  EXPECT_THAT(batch.inputs.at("picks"), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(batch.tokens, 10);
  EXPECT_EQ(batch.trained_tokens, 7);
}

TEST(Packing, APartOpensNoOtherRowsImage) {
  const std::vector<int32_t> label{1};
  const std::vector<Row> rows{{.labels = label, .image = "/no/such.png"}};
  const BatchPart part{{"patches", {{1, 1}}}};
  const Batch batch =
      collate(task_of(TaskKind::image_classification), rows, {.shape = {2, 5}, .image = {4, 2}}, {}, &part);
  EXPECT_EQ(batch.inputs.at("patches"), HostTensor(5 * 12));
}

TEST(Packing, ChangesNoResultOfAnyTaskEvenWithDropout) {
  for (const std::string family : kFamilies) {
    TinyJob job{.family = family, .layers = 2, .dropout = 0.2, .shape = {9, 14}};
    for (const TaskKind task : tiny_tasks_of(job)) {
      if (task == TaskKind::image_classification) continue;
      job.task = task;
      TinyJob packed = job;
      packed.shape.packed = packed.shrinks = true;
      const Strategy strategy = uniform_strategy(step_of(packed), {.micro_batch_size = 2}, Backend::cpu);
      EXPECT_EQ(difference(train_tiny(packed, strategy), train_on_one_device(job), 1e-4), "")
          << architecture_of(task, model_of(job));
    }
  }
}

TEST(StepShapes, ABatchTakesTheFastestThatHoldsIt) {
  const std::vector<StepShape> shapes{{{4, 16}}, {{1, 30, true}}, {{1, 12, true}}};
  EXPECT_EQ(place_batch(shapes, sizes_with({3, 3, 3, 3})).shape, 2);
  EXPECT_EQ(place_batch(shapes, sizes_with({3, 3, 3, 4})).shape, 1);
  EXPECT_EQ(place_batch(shapes, sizes_with({16, 15})).shape, 0);
}

TEST(PredictionShapes, GiveALongRecordOneOfItsOwn) {
  std::vector<int64_t> lengths(1000, 20);
  EXPECT_EQ(choose_prediction_shapes(lengths, {8}, 0).size(), 1);
  lengths.push_back(2000);
  const std::vector<PredictionShape> shapes = choose_prediction_shapes(lengths, {8}, 0);
  ASSERT_EQ(shapes.size(), 2);
  EXPECT_EQ(shapes[0].shape, (BatchShape{8, 20}));
  EXPECT_EQ(shapes[1].shape, (BatchShape{1, 2000}));
  EXPECT_EQ(shape_for_length(shapes, 7), 0);
  EXPECT_EQ(shape_for_length(shapes, 21), 1);
}

}  // namespace
}  // namespace redco
