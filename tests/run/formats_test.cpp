// Names that stored files hold. Changing one needs a new format, and a migration.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cstring>
#include <set>
#include <sstream>

#include "core/cost/cluster_file.h"
#include "core/run/resume.h"
#include "tests/harness/tiny_job.h"
#include "tests/support/scratch.h"

namespace redco {
namespace {

TEST(Checkpoints, NameAndShapeTheStatesOfEveryFamilyAsFormat1Does) {
  std::vector<TinyJob> jobs;
  for (const char* family : kFamilies) jobs.push_back({.family = family, .layers = 1, .tied = true});
  jobs.push_back({.family = "gpt2", .layers = 1, .optimizer = OptimizerKind::adamw, .lora_rank = 2});
  std::string text;
  for (const TinyJob& job : jobs) {
    std::set<std::string> lines;
    for (const SavedState& state : saved_states(step_of(job))) {
      lines.insert(fmt::format("  {} {}\n", state.name, fmt::join(state.shape, " ")));
    }
    text += fmt::format("{}{}\n{}", job.family, job.lora_rank > 0 ? ", with LoRA" : "", fmt::join(lines, ""));
  }
  EXPECT_EQ(text, read_file("tests/samples/states.txt"));
}

TEST(Plans, CanTellEveryFamilysBlocksByName) {
  for (const char* family : kFamilies) {
    const Graph step = step_of({.family = family, .layers = 2});
    std::set<std::string> names;
    for (const Block& block : step.blocks) EXPECT_TRUE(names.insert(block.name).second) << family << block.name;
  }
}

TEST(ClusterFiles, MayNameEveryOpOfFormat1) {
  std::string text = read_file("tests/samples/cluster.yaml");
  text.erase(text.find("  - {op:"));
  std::istringstream names(
      "fill copy add scale map reduce contract activation activation_grad lookup lookup_grad norm norm_grad rotary "
      "dropout "
      "attention attention_grad softmax_sums softmax_sums_grad sum_squares update remember recall");
  for (std::string name; names >> name;) {
    text += fmt::format("  - {{op: {}, dtype: fp32, seconds_per_flop: 0, seconds_per_byte: {}}}\n", name, name.size());
  }
  const ScratchFolder scratch;
  write_file(scratch.path() / "first.yaml", text);
  const Cluster cluster = read_cluster_file(scratch.path() / "first.yaml");
  EXPECT_EQ(cluster.measured.size(), 22);  // scale and map are one op
  EXPECT_EQ(cluster.measured.at({"scatter", DType::f32}).seconds_per_byte, std::strlen("lookup_grad"));

  write_file(scratch.path() / "again.yaml", to_yaml(cluster));
  EXPECT_EQ(to_yaml(read_cluster_file(scratch.path() / "again.yaml")), to_yaml(cluster));
}

TEST(ClusterFiles, OfFormat2AreRead) {
  EXPECT_EQ(read_cluster_file("tests/samples/cluster-2.yaml").measured.count({"pointwise", DType::f32}), 1);
}

}  // namespace
}  // namespace redco
