// The order of each pipeline schedule, and the rolling up of its steady state.
#include "core/schedule/timetable.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/ir/ops/contract.h"
#include "tests/schedule/fixture.h"

namespace redco {
namespace {

using enum PipelineSchedule;
using testing::ElementsAre;

// A pass (forward, backward, weights, update) and its micro-batch, with a mark for a rank's second virtual stage.
std::string name_of(UnitRun task, const Agenda& agenda, int stages) {
  const auto pass = static_cast<Pass>(std::min(task.unit / agenda.virtual_stages, static_cast<int>(Pass::update)));
  if (pass == Pass::update) return "U";
  int virtual_stage = 0;
  while (agenda.unit_of(pass, virtual_stage) != task.unit) ++virtual_stage;
  return fmt::format("{}{}{}", "FBW"[static_cast<int>(pass)], task.micro_batch, virtual_stage >= stages ? "'" : "");
}

// A line for each stage.
std::vector<std::string> timetable(PipelineSchedule schedule, int stages, int micro_batches, int shares = 1) {
  const Agenda agenda{.virtual_stages = stages * shares};
  std::vector<std::string> lines(stages);
  for (int stage = 0; stage < stages; ++stage) {
    for (const UnitRun task : pipeline_order(agenda, schedule, stages, micro_batches, stage)) {
      lines[stage] += (lines[stage].empty() ? "" : " ") + name_of(task, agenda, stages);
    }
  }
  return lines;
}

TEST(Schedules, GpipeRunsEveryForwardPassFirst) {
  EXPECT_THAT(timetable(gpipe, 2, 3), ElementsAre("F0 F1 F2 B0 B1 B2",  //
                                                  "F0 F1 F2 B0 B1 B2"));
}

TEST(Schedules, OneFOneBKeepsAMicroBatchInFlightForEachStageAhead) {
  EXPECT_THAT(timetable(one_f_one_b, 3, 4), ElementsAre("F0 F1 F2 B0 F3 B1 B2 B3",  //
                                                        "F0 F1 B0 F2 B1 F3 B2 B3",  //
                                                        "F0 B0 F1 B1 F2 B2 F3 B3"));
  EXPECT_THAT(timetable(one_f_one_b, 3, 1), testing::Each("F0 B0"));
}

TEST(Schedules, InterleavedTakesItsVirtualStagesInRotation) {
  EXPECT_THAT(timetable(interleaved, 2, 4, 2), ElementsAre("F0 F1 F0' F1' F2 B0' F3 B1' F2' B0 F3' B1 B2' B3' B2 B3",
                                                           "F0 F1 F0' B0' F1' B1' F2 B0 F3 B1 F2' B2' F3' B3' B2 B3"));
  EXPECT_THAT(timetable(interleaved, 2, 3, 2), ElementsAre("F0 F1 F0' F1' F2 B0' B1' F2' B0 B1 B2' B2",  //
                                                           "F0 F1 F0' B0' F1' B1' F2 B0 B1 F2' B2' B2"));
}

TEST(Schedules, ZeroBubblePutsOffTheWeightsGradientsOnLaterStages) {
  EXPECT_THAT(timetable(zero_bubble, 3, 4), ElementsAre("F0 F1 F2 B0 W0 F3 B1 W1 B2 W2 B3 W3",  //
                                                        "F0 F1 B0 F2 B1 W0 F3 B2 W1 B3 W2 W3",  //
                                                        "F0 B0 F1 B1 F2 B2 W0 F3 B3 W1 W2 W3"));
}

TEST(Schedules, ZeroBubblesLastPassHasTheProductForEachMatrixsGradient) {
  const CompiledStep step = compile_tiny({.layers = 2, .tied = false}, {.pipeline = 2, .schedule = zero_bubble});
  int products = 0;
  for (const Unit& unit : step.agenda.units) {
    for (const Bundle& bundle : unit.bundles) {
      const Node& node = step.sharded.graph.nodes[bundle[0]];
      if (unit.pass != Pass::weights || !node.op.is<Contract>()) continue;
      EXPECT_TRUE(step.agenda.is_gradient[node.outputs[0]]);
      ++products;
    }
  }
  EXPECT_EQ(products, 2 * 7);
}

std::string text_of(const std::vector<Slot>& steps, const CompiledStep& step, int later_by = 0) {
  std::string text;
  for (const Slot& each : steps) {
    text += each.transfers ? "(" : "";
    for (const UnitRun task : each.tasks) {
      text += name_of({task.unit, task.micro_batch + later_by}, step.agenda, step.sharded.mesh.stages) + " ";
    }
    if (each.transfers) text.replace(text.size() - 1, 1, ") ");
  }
  return text;
}

TEST(Timetable, BothStagesPlaceTheirTransfersInOneOrder) {
  const CompiledStep step = compile_tiny({.tied = false, .shape = {3, 4}}, {.pipeline = 2});
  const auto steps = [&](int stage) {
    return text_of(slots_of_stage(step.sharded, step.agenda, one_f_one_b, stage), step);
  };
  EXPECT_EQ(steps(0), "F0 (F0) F1 (F1) (B0) B0 F2 (F2 B1) B1 (B2) B2 U (U) U (U) U ");
  EXPECT_EQ(steps(1), "(F0) F0 (F1) B0 (B0) F1 B1 (F2 B1) F2 B2 (B2) U (U) U (U) U ");
}

TEST(RollUp, UnrollsToTheStepsThatItWasGiven) {
  for (const PipelineSchedule schedule : {gpipe, one_f_one_b, interleaved, zero_bubble}) {
    for (const int stages : {1, 2, 3}) {
      const int shares = schedule == interleaved ? 2 : 1;
      const CompiledStep step =
          compile_tiny({.shape = {61, 2}}, {.pipeline = stages, .schedule = schedule, .virtual_stages = shares});
      std::vector<int64_t> micro_batch_rows(61, 1);
      std::fill_n(micro_batch_rows.begin(), 25, 2);
      for (int stage = 0; stage < stages; ++stage) {
        const std::vector<Slot> steps = slots_of_stage(step.sharded, step.agenda, schedule, stage);
        std::string unrolled;
        for (const Stretch& stretch : roll_up(steps, micro_batch_rows, shares > 1 ? stages : 1)) {
          for (int round = 0; round < stretch.repeats; ++round) {
            unrolled += text_of(stretch.steps, step, round * stretch.period);
          }
          for (const Slot& each : stretch.steps) {
            const int micro_batch = each.tasks[0].micro_batch;
            EXPECT_EQ(micro_batch_rows[micro_batch],
                      micro_batch_rows[micro_batch + (stretch.repeats - 1) * stretch.period]);
          }
        }
        EXPECT_EQ(unrolled, text_of(steps, step));
      }
    }
  }
}

TEST(RollUp, AProgramDoesNotGrowWithItsMicroBatches) {
  for (const PipelineSchedule schedule : {one_f_one_b, interleaved, zero_bubble}) {
    const Parallel parallel{.pipeline = 2, .schedule = schedule, .virtual_stages = schedule == interleaved ? 2 : 1};
    std::vector<Program> few = programs_of(compile_tiny({.shape = {48, 2}}, parallel));
    std::vector<Program> many = programs_of(compile_tiny({.shape = {48 + 240, 2}}, parallel));
    for (const int rank : {0, 1}) {
      EXPECT_EQ(instructions_of<Launch>(many[rank]).size(), instructions_of<Launch>(few[rank]).size());
      EXPECT_EQ(many[rank].arena_bytes, few[rank].arena_bytes);
    }
  }
}

}  // namespace
}  // namespace redco
