#include "core/job/guides.h"

#include "core/base/encoding.h"
#include "core/spec/task_kind.h"
#include "core/tasks/text_rewards.h"

namespace redco {
namespace {

// As a job of its own, whose errors name the line of `key`.
JobModel open_guide(const JobSpec& job, std::string_view key, ModelSpec model, const HubSettings& hub) {
  JobSpec spec{.model = std::move(model), .cache_dir = job.cache_dir, .precision = job.precision};
  spec.dataset.system = job.dataset.system;
  for (const char* own : {"model", "task"}) spec.origins.places[own] = job.where(key);
  return open_model(std::move(spec), hub, /*reads_text=*/true);
}

// The teacher may have more tokens, and either model may pad its vocabulary.
void check_same_tokens(const JobModel& student, const JobModel& teacher) {
  const auto refuse = [&](const std::string& cause) {
    fail_input("{}the teacher must read the student's tokens, and {}. Take a teacher of the same family.",
               student.spec.at("teacher"), cause);
  };
  const int64_t shared = student.spec.teacher.shared_vocab_size;
  if (teacher.model.first_position != student.model.first_position) refuse("it counts their positions otherwise");
  if (!has_tokenizer(student.text.tokenizer) || !has_tokenizer(teacher.text.tokenizer)) {
    if (teacher.model.vocab_size == student.model.vocab_size) return;
    refuse(fmt::format("it has {} in its vocabulary where the student has {}", teacher.model.vocab_size,
                       student.model.vocab_size));
  }
  const Tokenizer ours(student.text.tokenizer);
  const Tokenizer theirs(teacher.text.tokenizer);
  for (int32_t id = 0; id < std::min<int64_t>(ours.vocab_size(), student.model.vocab_size); ++id) {
    const std::string text = ours.decode({&id, 1});
    if (id >= shared || (!text.empty() && text != theirs.decode({&id, 1})))
      refuse(fmt::format("its token {} is not the student's '{}'", id, repair_utf8(text)));
  }
}

JobModel open_teacher(JobModel& student, const HubSettings& hub) {
  TeacherSpec& asked = student.spec.teacher;
  JobModel teacher = open_guide(student.spec, "teacher",
                                {.path = asked.path, .revision = asked.revision, .quantize = asked.quantize}, hub);
  if (teacher.saved_task.value_or(TaskKind::causal_lm) != TaskKind::causal_lm)
    fail_input("{}the teacher was saved for {}, and must be a language model", student.spec.at("teacher"),
               name_of(task_without_data(teacher)));
  set_task(teacher, TaskKind::causal_lm, {});
  asked.revision = teacher.spec.model.revision;
  asked.shared_vocab_size = std::min(teacher.model.vocab_size, student.model.vocab_size);
  check_same_tokens(student, teacher);
  return teacher;
}

JobModel open_reward_model(const JobSpec& job, RewardSpec& reward, const HubSettings& hub) {
  JobModel judge = open_guide(job, "reward", {.path = reward.model, .revision = reward.revision}, hub);
  if (judge.model.kind != ModelKind::decoder || judge.config.class_names.size() != 1) {
    fail_input(
        "{}{} is no reward model, which is a decoder with a head that gives one score. Train one with task: reward, or "
        "run it in a command.",
        job.at("reward"), reward.model);
  }
  set_task(judge, TaskKind::reward, judge.config.class_names);
  reward.revision = judge.spec.model.revision;
  return judge;
}

}  // namespace

std::vector<JobModel> open_guides(JobModel& job, const HubSettings& hub) {
  std::vector<JobModel> guides;
  if (!job.spec.teacher.path.empty()) guides.push_back(open_teacher(job, hub));
  for (RewardSpec& reward : job.spec.rollouts.rewards) {
    const TextReward compiled(reward, job.spec.at("reward"));  // so that a wrong pattern shows now
    if (!reward.model.empty()) guides.push_back(open_reward_model(job.spec, reward, hub));
  }
  return guides;
}

}  // namespace redco
