#include "core/data/dataset.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <utility>

#include "core/base/hash.h"
#include "core/base/host.h"
#include "core/base/random.h"
#include "core/base/serialize.h"
#include "core/base/text.h"
#include "core/data/mixture.h"
#include "core/data/preparation/scan.h"
#include "core/data/preparation/token_cache.h"
#include "core/spec/task_kind.h"

namespace redco {
namespace {

// Raise this whenever the same files and options come to give other rows.
constexpr int kPreparationVersion = 8;

// Rows are sampled in runs, since each place in the index costs a read from the disk.
constexpr int64_t kSampledRuns = 100;
constexpr int64_t kRowsInRun = 1000;

Path cache_path(const DataSource& source) {
  const DatasetOptions& options = source.options;
  uint64_t key = hash_bytes(fmt::format(
      "{} {} {} {} {} {} {} {}", kPreparationVersion, fingerprint(source.files), fingerprint(options.tokenizer),
      options.max_length.value_or(-1), options.model_max_length.value_or(-1), options.vocab_size,
      options.overlong ? static_cast<int>(*options.overlong) : -1, name_of(source.task->kind)));
  const ChatTemplateSource& chat = options.chat_template;
  key = hash_bytes(fmt::format("{} {} {}", options.packing, static_cast<int>(options.train_on), options.eval_fraction),
                   key);
  for (const std::string* text : {&chat.text, &chat.tools_text, &chat.variables_json}) key = hash_bytes(*text, key);
  for (const auto& [ours, theirs] : options.columns) key = hash_bytes(theirs, hash_bytes(ours, key));
  for (const std::string& name : options.ignore_columns) key = hash_bytes(name, key);
  key = hash_bytes(
      fmt::format("{} {} {}", options.max_target_length.value_or(-1), options.encoding.value_or(""), options.as_is),
      key);
  if (!options.system.empty()) key = hash_bytes(options.system, key);
  for (const RewardSpec& reward : options.rewards)
    key = hash_bytes(
        fmt::format("{} {} {} {}", reward.model.empty(), reward.command.empty(), reward.match, reward.number), key);
  if (source.task->has_classes()) {
    key = hash_bytes(!source.classes ? "own" : source.classes->are_numbered() ? "numbered" : "named", key);
    for (const std::string& name : source.classes ? source.classes->names() : options.class_names) {
      key = hash_bytes(name, key);
    }
  }
  return options.cache_dir / fmt::format("{:016x}.tokens", key);
}

// Blocks until it has the lock. The lock ends with the file, or with the process. False if the file system has no
// locks.
bool lock(const File& file) {
  while (::flock(file.descriptor(), LOCK_EX) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

// Some file systems lock only within a host, so each host works in its own folder. One in which nothing has happened
// for a while is taken over, since a batch job may start again anywhere.
Path claim_work_folder(const Path& path, bool is_locked) {
  namespace fs = std::filesystem;
  constexpr std::chrono::minutes kAbandonedAfter(2);
  Path own = fmt::format("{}.{}.{}.partial", path.string(), host_name(), is_locked ? 0 : ::getpid());
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path(), error)) {
    const bool is_work = entry.path().extension() == ".partial" && entry.path().string().starts_with(path.string());
    if (!is_work || fs::exists(own, error)) continue;
    const fs::file_time_type changed = entry.last_write_time(error);
    if (!error && fs::file_time_type::clock::now() - changed > kAbandonedAfter) fs::rename(entry.path(), own, error);
  }
  return own;
}

void write_rows(const DataSource& source, const Path& path, TokenCacheWriter& writer, const Notify& notify) {
  using Clock = std::chrono::steady_clock;
  const DatasetOptions& options = source.options;
  const int64_t bytes = total_bytes(source.files);
  ScanOptions scan{.emit = [&](Part part, const Row& row) { writer.add(part, row, source.task->count_tokens(row)); },
                   .while_finding_classes = options.progress};
  if (!writer.restored_state().empty()) {
    scan.start = deserialize<ScanState>(writer.restored_state());
    notify(fmt::format("going on with an earlier preparation of the data, from {} of {}",
                       format_bytes(scan.start.done_bytes), format_bytes(bytes)));
  }
  Clock::time_point last_saved = Clock::now();
  scan.after_chunk = [&](const ScanState& state) {
    if (std::chrono::duration<double>(Clock::now() - last_saved).count() >= options.progress_seconds) {
      writer.save_progress(serialize(state));
      last_saved = Clock::now();
    }
    if (options.progress && state.done_bytes < bytes) options.progress(state.done_bytes, bytes);
    return true;
  };
  const DatasetSummary summary = scan_dataset(source, scan);
  if (cache_path(source) != path) {
    fail_input("{}: the data changed while it was being read; run again when it is complete",
               options.paths[0].string());
  }
  writer.finish(summary);
}

std::shared_ptr<const TokenCache> open_or_fill_cache(const DataSource& source, const Notify& notify) {
  const Path path = cache_path(source);
  if (auto cache = TokenCache::open(path)) return cache;
  make_folder(path.parent_path());
  const File lock_file(path.string() + ".lock", File::Mode::create);
  const bool is_locked = lock(lock_file);
  if (auto filled_meanwhile = TokenCache::open(path)) return filled_meanwhile;

  TokenCacheWriter writer(path, claim_work_folder(path, is_locked));
  try {
    write_rows(source, path, writer, notify);
  } catch (const Error& error) {
    // Mended data has another key. After a full disk, though, the work so far is still good.
    if (error.kind() == ErrorKind::bad_input) writer.discard();
    throw;
  }
  if (source.options.progress) source.options.progress(total_bytes(source.files), total_bytes(source.files));
  auto cache = TokenCache::open(path);
  if (cache == nullptr)
    fail_run("{}: this does not read back as written; set cache_dir to another disk", path.string());
  return cache;
}

DataSource with_classes_of(const DatasetSummary& training, DataSource held_out) {
  held_out.classes = Classes(training.class_names, training.classes_are_numbered);
  return held_out;
}

void add_held_out(const DatasetSummary& held_out, DatasetSummary& summary) {
  summary.held_out = held_out.totals;
  summary.max_length = std::max(summary.max_length, held_out.max_length);
  summary.longest_row = std::max(summary.longest_row, held_out.longest_row);
  summary.max_target_length = std::max(summary.max_target_length, held_out.max_target_length);
  summary.longest_target = std::max(summary.longest_target, held_out.longest_target);
  for (size_t bin = 0; bin < summary.lengths.size(); ++bin) {
    summary.lengths[bin].examples += held_out.lengths[bin].examples;
    summary.lengths[bin].tokens += held_out.lengths[bin].tokens;
  }
  if (!summary.mask_token) {
    summary.mask_token = held_out.mask_token;
    summary.special_tokens = held_out.special_tokens;
  }
  for (const std::string& note : held_out.notes) add_once(note, summary.notes);
}

// The summary is still called an estimate, since the survey has only the sample's rows.
void read_on_for_longest(const DataSource& source, DatasetSurvey& survey, const Notify& notify) {
  DatasetSummary& summary = survey.summary;
  const bool is_at_limit =
      source.task->texts * summary.longest_example >= summary.longest_row && !source.task->has_targets();
  if (!summary.estimated || !has_length_of_longest_example(source) || is_at_limit) return;
  notify("reading all of the data to find its longest example; with max_length, a sample is enough");
  const int64_t bytes = total_bytes(source.files);
  const auto show_progress = [&](const ScanState& state) {
    if (source.options.progress) source.options.progress(state.done_bytes, bytes);
    return true;
  };
  summary = scan_dataset(source, {.emit = [](Part, const Row&) {}, .after_chunk = show_progress});
  summary.estimated = true;
  survey.rows.longest_row = summary.longest_row;
  survey.rows.longest_target = summary.longest_target;
}

DatasetSurvey survey_files(const DataSource& source, int64_t sample_bytes) {
  DatasetSurvey survey;
  std::vector<int64_t>& lengths = survey.sampled_lengths;
  if (auto cache = TokenCache::open(cache_path(source))) {
    const Dataset dataset(std::move(cache));
    survey = {dataset.summary(), dataset.row_length(), {}, dataset.row_source()};
    const int64_t stride = std::max(kRowsInRun, ceil_div(dataset.rows(), kSampledRuns));
    for (int64_t first = 0; first < dataset.rows(); first += stride) {
      const int64_t end = std::min(first + kRowsInRun, dataset.rows());
      for (int64_t row = first; row < end; ++row) lengths.push_back(survey.row_length(row));
    }
  } else {
    const auto kept = std::make_shared<std::vector<OwnedRow>>();
    const EmitRow measure = [&](Part part, const Row& row) {
      if (part != Part::training) return;
      lengths.push_back(source.task->count_tokens(row));
      kept->emplace_back().append(row);
    };
    survey.summary = scan_dataset(source, {measure, sample_bytes});
    survey.rows = {std::ssize(*kept), [kept](int64_t index) { return kept->at(index).view(); },
                   survey.summary.longest_row, survey.summary.longest_target};
    if (!survey.summary.estimated) survey.row_length = [lengths](int64_t row) { return lengths.at(row); };
  }
  std::ranges::sort(lengths);
  return survey;
}

DatasetSurvey survey_parts(const DataSource& training, int64_t sample_bytes, LongestExample longest,
                           const Notify& notify) {
  const auto survey_of = [&](const DataSource& source) {
    DatasetSurvey survey = survey_files(source, sample_bytes);
    if (longest == LongestExample::of_all) read_on_for_longest(source, survey, notify);
    return survey;
  };
  DatasetSurvey survey = survey_of(training);
  if (!training.options.eval_paths.empty()) {
    add_held_out(survey_of(with_classes_of(survey.summary, open_held_out_source(training, notify))).summary,
                 survey.summary);
  }
  return survey;
}

Dataset open_or_fill_caches(const DataSource& training, const Notify& notify) {
  std::shared_ptr<const TokenCache> cache;
  std::shared_ptr<const TokenCache> held_out;
  if (!training.options.eval_paths.empty()) {
    // The held-out files are smaller, so they come first and a mistake in them shows soon, unless they need the
    // classes.
    DataSource source = open_held_out_source(training, notify);
    if (training.task->has_classes()) {
      cache = open_or_fill_cache(training, notify);
      source = with_classes_of(cache->summary(), std::move(source));
    }
    held_out = open_or_fill_cache(source, notify);
  }
  return Dataset(cache != nullptr ? cache : open_or_fill_cache(training, notify), std::move(held_out));
}

void report_unknown_tokens(const DatasetSummary& summary, const DatasetOptions& options, const Notify& notify) {
  const UnknownTokens& unknown = summary.unknown;
  if (unknown.count == 0) return;
  const std::string problem = "the data has " + describe_unknown_tokens(summary);
  if (2 * unknown.spoiled_targets <= unknown.targets || options.allow_unknown_tokens) return notify(problem);
  fail_input(
      "{}: {}. The model could never write this text. Add it to 'added_tokens', take it out of the data, or use a "
      "model whose tokenizer has it; or to train all the same, set dataset.allow_unknown_tokens: true",
      options.paths[0].string(), problem);
}

void report(const DatasetSummary& summary, const DatasetOptions& options, const Notify& notify) {
  report_unknown_tokens(summary, options, notify);
  const std::string_view about = summary.estimated ? "about " : "";
  std::string limits = fmt::format("max_length ({})", format_count(summary.max_length));
  if (summary.has_targets()) {
    limits += fmt::format(" or max_target_length ({})", format_count(summary.max_target_length));
  }
  for (const std::string& note : summary.notes) notify(note);
  for (const auto& [totals, kind] : {std::pair(&summary.totals, ""), {&summary.held_out, "held-out "}}) {
    if (totals->lost_tokens > 0) {
      notify(fmt::format("{} {}{} longer than {}, losing {}{}", totals->dropped_examples > 0 ? "dropped" : "truncated",
                         about,
                         counted(totals->dropped_examples + totals->truncated_examples, std::string(kind) + "example"),
                         limits, about, counted(totals->lost_tokens, "token")));
    }
    if (totals->skipped_rows > 0) {
      notify(fmt::format("skipped {}{} with no trained token", about,
                         counted(totals->skipped_rows, std::string(kind) + "row")));
    }
  }
}

// Of each part, what `get` gives.
template <typename Parts, typename Get>
auto each_of(const Parts& parts, const Get& get) {
  std::vector<std::decay_t<std::invoke_result_t<Get, typename Parts::value_type>>> values;
  for (const auto& part : parts) values.push_back(std::invoke(get, part));
  return values;
}

// What one part holds out, another must not train. Two that read the same records with the same eval_fraction hold out
// the same ones.
void refuse_training_on_held_out(std::span<const DatasetOptions> parts) {
  struct Use {
    const DatasetOptions* part;
    int64_t first, end;
    double held_out_share;
  };
  std::map<Path, std::vector<Use>> uses;
  const auto add = [&](const DatasetOptions& part, const DataSource& source, double held_out_share) {
    for (const DataFile& file : source.files) {
      std::vector<Use>& others = uses[std::filesystem::weakly_canonical(file.path)];
      for (const Use& other : others) {
        const bool is_same_range = other.first == file.first_record && other.end == file.end_record;
        const bool is_alike =
            other.held_out_share == held_out_share && (is_same_range || held_out_share == 0 || held_out_share == 1);
        if (other.part == &part || is_alike || other.first >= file.end_record || file.first_record >= other.end)
          continue;
        fail_input(
            "{}: one entry of dataset.mix holds out records of this that another trains; part them, as with split",
            file.path.string());
      }
      others.push_back({&part, file.first_record, file.end_record, held_out_share});
    }
  };
  for (const DatasetOptions& part : parts) {
    if (part.as_is) continue;
    const DataSource training = open_training_source(part, ignore_note);
    add(part, training, part.eval_fraction);
    if (!part.eval_paths.empty()) add(part, open_held_out_source(training, ignore_note), 1);
  }
}

DatasetSurvey mixed_survey(const DatasetOptions& options, const std::vector<DatasetSurvey>& parts,
                           const Notify& notify) {
  const std::vector<DatasetSummary> summaries = each_of(parts, &DatasetSurvey::summary);
  const std::vector<int64_t> counts = mixed_counts(options, summaries, notify);
  DatasetSurvey survey{.summary = mixed_summary(summaries, counts),
                       .rows = mixed_rows(each_of(parts, &DatasetSurvey::rows), counts)};
  for (const DatasetSurvey& part : parts)
    std::ranges::copy(part.sampled_lengths, std::back_inserter(survey.sampled_lengths));
  std::ranges::sort(survey.sampled_lengths);
  if (survey.summary.estimated) return survey;
  survey.row_length = mixed_lengths(each_of(parts, &DatasetSurvey::row_length),
                                    each_of(parts, [](const DatasetSurvey& part) { return part.rows.count; }), counts);
  return survey;
}

// Dense rows are cut into as many even blocks as are held out, and one row of each is drawn. So no table is needed, and
// no period in the data shows in the choice.
struct HeldOutBlocks {
  int64_t all, count;

  int64_t start_of(int64_t block) const { return static_cast<int64_t>(__int128{block} * all / count); }
  int64_t held_out(int64_t block) const {
    return start_of(block) + static_cast<int64_t>(fold(0, block) % (start_of(block + 1) - start_of(block)));
  }
  int64_t trained(int64_t index) const {
    if (count == 0) return index;
    const auto block = static_cast<int64_t>((__int128{index + 1} * count - 1) / (all - count));
    return index + block + (index + block >= held_out(block) ? 1 : 0);
  }
};

}  // namespace

std::string describe_unknown_tokens(const DatasetSummary& summary) {
  const UnknownTokens& unknown = summary.unknown;
  const std::string_view about = summary.estimated ? "about " : "";
  std::string text = fmt::format("{}{} (<unk>)", about, counted(unknown.count, "unknown token"));
  if (unknown.targets > 0) {
    text += fmt::format(", in {}{} of {}", about, format_count(unknown.spoiled_targets),
                        counted(unknown.targets, "target"));
  }
  return unknown.characters.empty() ? text : text + "; the tokenizer lacks " + join(unknown.characters, " ");
}

Dataset::Dataset(std::shared_ptr<const TokenCache> cache, std::shared_ptr<const TokenCache> held_out)
    : cache_(std::move(cache)), held_out_(std::move(held_out)), summary_(cache_->summary()) {
  if (held_out_ != nullptr) add_held_out(held_out_->summary(), summary_);
}

Dataset::Dataset(DenseData training, std::optional<DenseData> held_out, double eval_fraction)
    : dense_(std::move(training)), dense_held_out_(held_out.value_or(DenseData{})) {
  const int64_t all = dense_.rows->count();
  const int64_t taken =
      eval_fraction > 0 ? std::clamp<int64_t>(std::llround(eval_fraction * static_cast<double>(all)), 1, all) : 0;
  if (taken == all)
    fail_input("{}: dataset.eval_fraction leaves no row to train on", dense_.rows->files()[0].path.string());
  const auto totals_of = [](int64_t rows) {
    return DatasetTotals{.rows = rows, .tokens = rows, .trained_tokens = rows};
  };
  summary_ = {.task = TaskKind::module,
              .totals = totals_of(all - taken),
              .held_out = totals_of(held_out ? held_out->rows->count() : taken),
              .files = std::ssize(dense_.rows->files()),
              .longest_row = 1,
              .examples = all,
              .class_names = dense_.facts.class_names,
              .ignored_columns = dense_.facts.ignored_columns};
  for (const auto& [name, column] : dense_.rows->files()[0].columns) summary_.used_columns.push_back(name);
}

Dataset::Dataset(std::vector<Dataset> parts, std::vector<int64_t> counts)
    : summary_(mixed_summary(each_of(parts, &Dataset::summary), counts)),
      parts_(std::move(parts)),
      counts_(std::move(counts)) {}

Row Dataset::row(int64_t index) const {
  ensure(index < rows(), "row {} of {}", index, rows());
  if (!parts_.empty()) {
    const auto [part, before] = place_in_mixture(counts_, index);
    return parts_[part].row(before % parts_[part].rows());
  }
  if (dense_.rows != nullptr)
    return {.dense = dense_.rows.get(),
            .index = HeldOutBlocks{dense_.rows->count(), dense_.rows->count() - rows()}.trained(index)};
  return cache_->row(index);
}

Row Dataset::held_out_row(int64_t index) const {
  ensure(index >= 0, "held-out row {}", index);
  for (const Dataset& part : parts_) {
    if (index < part.held_out_rows()) return part.held_out_row(index);
    index -= part.held_out_rows();
  }
  if (dense_held_out_.rows != nullptr) return {.dense = dense_held_out_.rows.get(), .index = index};
  if (dense_.rows != nullptr)
    return {.dense = dense_.rows.get(), .index = HeldOutBlocks{dense_.rows->count(), held_out_rows()}.held_out(index)};
  return held_out_ != nullptr ? held_out_->row(index) : cache_->row(rows() + index);
}

RowLength Dataset::row_length() const {
  if (!parts_.empty())
    return mixed_lengths(each_of(parts_, &Dataset::row_length), each_of(parts_, &Dataset::rows), counts_);
  return [cache = cache_](int64_t row) { return cache == nullptr ? 1 : cache->row_length(row); };
}

RowSource Dataset::row_source() const {
  if (!parts_.empty()) return mixed_rows(each_of(parts_, &Dataset::row_source), counts_);
  if (dense_.rows != nullptr) return {rows(), std::bind_front(&Dataset::row, *this), 1};
  return {rows(), [cache = cache_](int64_t row) { return cache->row(row); }, cache_->summary().longest_row,
          cache_->summary().longest_target};
}

Dataset prepare_dataset(const DatasetOptions& options, const Notify& notify) {
  if (!options.mix.empty()) {
    refuse_training_on_held_out(options.mix);
    const std::vector<Dataset> parts = each_of(options.mix, [&](DatasetOptions part) {
      part.progress = options.progress;
      return prepare_dataset(part, notify);
    });
    return {parts, mixed_counts(options, each_of(parts, &Dataset::summary), notify)};
  }
  DataSource training = open_training_source(options, notify);
  Dataset dataset = open_or_fill_caches(training, notify);
  if (const std::optional<int64_t> length = longer_filling(training, dataset.summary())) {
    training.options.max_length = length;
    dataset = open_or_fill_caches(training, ignore_note);
  }
  report(dataset.summary(), options, notify);
  return dataset;
}

uint64_t digest_of(const Dataset& dataset, Part part) {
  if (!dataset.parts_.empty()) {
    uint64_t digest = 0;
    for (size_t index = 0; index < dataset.parts_.size(); ++index)
      digest = fold(fold(digest, digest_of(dataset.parts_[index], part)),
                    part == Part::training ? dataset.counts_[index] : 0);
    return digest;
  }
  if (part == Part::held_out && dataset.dense_held_out_.rows != nullptr) return dataset.dense_held_out_.facts.digest;
  if (dataset.dense_.rows != nullptr)
    return fold(dataset.dense_.facts.digest, part == Part::training ? dataset.rows() : dataset.held_out_rows());
  const bool is_apart = part == Part::held_out && dataset.held_out_ != nullptr;
  return is_apart ? dataset.held_out_->digest(Part::training) : dataset.cache_->digest(part);
}

uint64_t format_1_digest_of(const Dataset& dataset, Part part) {
  const DatasetTotals& totals = part == Part::training ? dataset.summary().totals : dataset.summary().held_out;
  const int64_t samples = std::min<int64_t>(totals.rows, 1024);
  uint64_t digest = fold(fold(totals.rows, totals.tokens), totals.trained_tokens);
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t index = sample * totals.rows / samples;
    const Row row = part == Part::training ? dataset.row(index) : dataset.held_out_row(index);
    for (const std::span<const int32_t> ids : {row.input_ids, row.labels}) {
      digest = hash_bytes({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()}, digest);
    }
    if (!row.image.empty()) digest = hash_bytes(Path(row.image).filename().string(), digest);
  }
  return digest;
}

DatasetSurvey survey_dataset(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes,
                             LongestExample longest) {
  if (!options.mix.empty()) {
    refuse_training_on_held_out(options.mix);
    const auto survey_part = [&](const DatasetOptions& part) {
      return survey_dataset(part, notify, sample_bytes, longest);
    };
    return mixed_survey(options, each_of(options.mix, survey_part), notify);
  }
  DataSource training = open_training_source(options, notify);
  DatasetSurvey survey = survey_parts(training, sample_bytes, longest, notify);
  if (const std::optional<int64_t> length = longer_filling(training, survey.summary)) {
    training.options.max_length = length;
    const LengthBins lengths = survey.summary.lengths;
    survey = survey_parts(training, sample_bytes, longest, ignore_note);
    survey.summary.lengths = lengths;
  }
  report(survey.summary, options, notify);
  return survey;
}

void preview_dataset(const DatasetOptions& options, int64_t rows, const std::function<void(const Row& row)>& visit) {
  if (const int64_t parts = std::ssize(options.mix); parts > 0) {
    for (int64_t index = 0; index < parts; ++index)
      preview_dataset(options.mix[index], (rows + parts - 1 - index) / parts, visit);
    return;
  }
  int64_t seen = 0;
  const EmitRow emit = [&](Part part, const Row& row) {
    if (part == Part::training && seen++ < rows) visit(row);
  };
  scan_dataset(open_training_source(options, ignore_note),
               {.emit = emit, .after_chunk = [&](const ScanState&) { return seen < std::max<int64_t>(rows, 1); }});
}

}  // namespace redco
