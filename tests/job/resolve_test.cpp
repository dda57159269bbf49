// A job is resolved once, and is the same on a rank that it is sent to.
#include "core/job/resolve.h"

#include <gmock/gmock.h>

#include "core/base/serialize.h"
#include "core/ir/print.h"
#include "tests/job/small_job.h"

namespace redco {
namespace {

LoadedJob resolved(const JobSpec& spec, DataDepth depth = DataDepth::whole, const JobSpec* frozen = nullptr) {
  return resolve_training(gather_for_training(spec, depth, frozen, {}));
}

int64_t token_caches_of(const JobSpec& spec) {
  std::error_code ignored;
  return std::ranges::count_if(std::filesystem::directory_iterator(spec.cache_dir / "tokens", ignored),
                               [](const auto& entry) { return entry.path().extension() == ".tokens"; });
}

TEST(Resolve, ARankLoadsTheSameJobFromTheSameCache) {
  const ScratchFolder folder;
  const JobSpec spec = small_job(folder, {"generation.max_new_tokens=5"});
  const LoadedJob job = resolved(spec);
  EXPECT_FALSE(spec.max_length);
  EXPECT_EQ(job.spec.max_length, job.data.summary.longest_row);
  EXPECT_EQ(job.spec.learning_rate, 1e-3);

  const LoadedJob loaded = load_job(deserialize<ResolvedJob>(serialize<ResolvedJob>(job)), {});
  EXPECT_EQ(loaded.spec, job.spec);
  EXPECT_THAT(loaded.spec.where("global_batch_size"), testing::EndsWith("job.yaml:11"));
  EXPECT_EQ(digest_of(loaded.dataset.value()), job.data.digest);
  EXPECT_EQ(token_caches_of(spec), 1);
  ASSERT_EQ(loaded.workload.graphs.size(), job.workload.graphs.size());
  for (const NamedGraph& each : job.workload.graphs) {
    EXPECT_EQ(to_string(loaded.workload.graphs[loaded.workload.index_of(each.name)].graph), to_string(each.graph));
  }
}

TEST(Resolve, AWorkloadSaysHowOftenEachProgramRuns) {
  const ScratchFolder folder;
  const JobSpec spec = small_job(folder, {"generation.max_new_tokens=5"});
  const Workload training = resolved(spec).workload;
  double runs = 0;
  for (const NamedGraph& each : training.graphs) runs += each.runs;
  EXPECT_NEAR(runs, 1, 1e-9);
  EXPECT_EQ(training.graphs[training.index_of({ProgramKind::evaluation})].runs, 0);

  const Workload evaluation = resolve_evaluation(gather_for_evaluation(spec, {})).workload;
  std::array<double, 2> runs_of_pass{};
  for (const NamedGraph& each : std::span(evaluation.graphs).subspan(1)) runs_of_pass.at(each.name.pass) += each.runs;
  EXPECT_EQ(evaluation.graphs[0].runs, 1);
  EXPECT_THAT(runs_of_pass, testing::ElementsAre(testing::DoubleEq(1), testing::DoubleEq(5)));
  EXPECT_EQ(evaluation.index_of({ProgramKind::prediction, 0, 1}), 2);
}

TEST(Resolve, ADryRunWritesNothingAndSettlesWhatTrainingDoes) {
  const ScratchFolder folder;
  const JobSpec spec = small_job(folder);
  const LoadedJob dry = resolved(spec, DataDepth::sample);
  EXPECT_EQ(token_caches_of(spec), 0);
  const LoadedJob real = resolved(spec);
  EXPECT_EQ(dry.spec, real.spec);
  EXPECT_EQ(dry.data.size.steps, real.data.size.steps);
  EXPECT_EQ(serialize(dry.shapes), serialize(real.shapes));
}

TEST(Resolve, ARunsLengthIsStatedOnlyIfTheDefaultDiffers) {
  const ScratchFolder folder;
  const JobSpec spec = small_job(folder);
  JobSpec frozen = resolved(spec).spec;
  EXPECT_EQ(resolved(spec, DataDepth::whole, &frozen).spec, frozen);
  EXPECT_EQ(token_caches_of(spec), 1);
  frozen.max_length = 100;
  EXPECT_EQ(resolved(spec, DataDepth::whole, &frozen).spec.max_length, 100);
}

}  // namespace
}  // namespace redco
