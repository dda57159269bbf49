#include "core/data/dataset.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <utility>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/data/scan.h"
#include "core/data/token_cache.h"

namespace redco {
namespace {

// Raise this whenever the same files and options come to give other rows.
constexpr int kPreparationVersion = 2;

// Rows are sampled in runs, since each place in the index costs a read from the disk.
constexpr int64_t kSampledRuns = 100;
constexpr int64_t kRowsInRun = 1000;

Path cache_path(const DatasetOptions& options, std::span<const DataFile> files) {
  uint64_t key = hash_bytes(
      fmt::format("{} {} {} {} {} {} {} {}", kPreparationVersion, fingerprint(files), fingerprint(options.tokenizer),
                  options.max_length.value_or(-1), options.model_max_length.value_or(-1), options.vocab_size,
                  options.overlong ? static_cast<int>(*options.overlong) : -1, options.task == TaskKind::causal_lm));
  const ChatTemplateSource& chat = options.chat_template;
  key = hash_bytes(fmt::format("{} {} {}", options.packing, static_cast<int>(options.train_on), options.eval_fraction),
                   key);
  for (const std::string* text : {&chat.text, &chat.tools_text, &chat.variables_json}) key = hash_bytes(*text, key);
  for (const auto& [ours, theirs] : options.columns) key = hash_bytes(theirs, hash_bytes(ours, key));
  const Path folder = options.cache_dir.empty() ? user_cache_folder() / "redco" / "tokens" : options.cache_dir;
  return folder / fmt::format("{:016x}.tokens", key);
}

// Waits its turn. The lock ends with the file, or with the process. False if the file system has no locks.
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
  std::array<char, 128> host{};
  ::gethostname(host.data(), host.size() - 1);
  Path own = fmt::format("{}.{}.{}.partial", path.string(), host.data(), is_locked ? 0 : ::getpid());
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path(), error)) {
    const bool is_work = entry.path().extension() == ".partial" && entry.path().string().starts_with(path.string());
    if (!is_work || fs::exists(own, error)) continue;
    const fs::file_time_type changed = entry.last_write_time(error);
    if (!error && fs::file_time_type::clock::now() - changed > kAbandonedAfter) fs::rename(entry.path(), own, error);
  }
  return own;
}

void write_rows(const DatasetOptions& options, std::span<const DataFile> files, const Path& path,
                TokenCacheWriter& writer, const Notify& notify) {
  using Clock = std::chrono::steady_clock;
  const int64_t bytes = total_bytes(files);
  Scan scan{.emit = [&](Part part, const Row& row) { writer.add(part, row); }};
  if (!writer.restored_state().empty()) {
    Archive archive(writer.restored_state());
    transfer(archive, scan.start);
    notify(fmt::format("going on with an earlier preparation of the data, from {} of {}",
                       format_bytes(scan.start.done_bytes), format_bytes(bytes)));
  }
  Clock::time_point last_checkpoint = Clock::now();
  scan.after_chunk = [&](const ScanState& state) {
    if (std::chrono::duration<double>(Clock::now() - last_checkpoint).count() >= options.checkpoint_seconds) {
      Archive archive;
      ScanState copy = state;
      transfer(archive, copy);
      writer.checkpoint(archive.bytes());
      last_checkpoint = Clock::now();
    }
    if (options.progress && state.done_bytes < bytes) options.progress(state.done_bytes, bytes);
    return true;
  };
  const DatasetSummary summary = scan_dataset(options, files, scan);
  if (cache_path(options, files) != path) {
    fail_input("{}: the data changed while it was being read; run again when it is complete",
               options.paths[0].string());
  }
  writer.finish(summary);
}

std::shared_ptr<const TokenCache> open_or_fill_cache(const DatasetOptions& options, const Notify& notify) {
  const std::vector<DataFile> files = find_data_files(options.paths, notify);
  const Path path = cache_path(options, files);
  if (auto cache = TokenCache::open(path)) return cache;
  make_folder(path.parent_path());
  const File lock_file(path.string() + ".lock", File::Mode::create);
  const bool is_locked = lock(lock_file);
  if (auto filled_meanwhile = TokenCache::open(path)) return filled_meanwhile;

  TokenCacheWriter writer(path, claim_work_folder(path, is_locked));
  try {
    write_rows(options, files, path, writer, notify);
  } catch (const Error& error) {
    // Mended data has another key. After a full disk, though, the work so far is still good.
    if (error.kind() == ErrorKind::bad_input) writer.discard();
    throw;
  }
  if (options.progress) options.progress(total_bytes(files), total_bytes(files));
  auto cache = TokenCache::open(path);
  if (cache == nullptr)
    fail_run("{}: this does not read back as written; set cache_dir to another disk", path.string());
  return cache;
}

// Held-out files have a cache of their own, so that changing them costs the training data nothing.
DatasetOptions options_of_eval_paths(DatasetOptions options) {
  if (options.eval_fraction > 0) fail_input("set dataset.eval_path or dataset.eval_fraction, not both");
  options.paths = std::exchange(options.eval_paths, {});
  return options;
}

void add_held_out(const DatasetSummary& held_out, DatasetSummary& summary) {
  summary.held_out = held_out.totals;
  summary.max_length = std::max(summary.max_length, held_out.max_length);
  summary.longest_row = std::max(summary.longest_row, held_out.longest_row);
  for (const std::string& note : held_out.notes) remember(note, summary.notes);
}

DatasetSurvey survey_files(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes) {
  const std::vector<DataFile> files = find_data_files(options.paths, notify);
  DatasetSurvey survey;
  std::vector<int64_t>& lengths = survey.sampled_lengths;
  if (auto cache = TokenCache::open(cache_path(options, files))) {
    const Dataset dataset(std::move(cache));
    survey = {dataset.summary(), dataset.row_length()};
    const int64_t stride = std::max(kRowsInRun, ceil_div(dataset.rows(), kSampledRuns));
    for (int64_t first = 0; first < dataset.rows(); first += stride) {
      const int64_t end = std::min(first + kRowsInRun, dataset.rows());
      for (int64_t row = first; row < end; ++row) lengths.push_back(survey.row_length(row));
    }
  } else {
    const EmitRow measure = [&](Part part, const Row& row) {
      if (part == Part::training) lengths.push_back(std::ssize(row.input_ids));
    };
    survey.summary = scan_dataset(options, files, {measure, sample_bytes});
    if (!survey.summary.estimated) survey.row_length = [lengths](int64_t row) { return lengths.at(row); };
  }
  std::ranges::sort(lengths);
  return survey;
}

void report(const DatasetSummary& summary, const Notify& notify) {
  const std::string_view about = summary.estimated ? "about " : "";
  for (const std::string& note : summary.notes) notify(note);
  for (const auto& [totals, kind] : {std::pair(&summary.totals, ""), {&summary.held_out, "held-out "}}) {
    if (totals->lost_tokens > 0) {
      notify(fmt::format("{} {}{} longer than max_length ({}), losing {}{}",
                         totals->dropped_examples > 0 ? "dropped" : "truncated", about,
                         counted(totals->dropped_examples + totals->truncated_examples, std::string(kind) + "example"),
                         format_count(summary.max_length), about, counted(totals->lost_tokens, "token")));
    }
    if (totals->skipped_rows > 0) {
      notify(fmt::format("skipped {}{} with no trained token", about,
                         counted(totals->skipped_rows, std::string(kind) + "row")));
    }
  }
}

}  // namespace

Dataset::Dataset(std::shared_ptr<const TokenCache> cache, std::shared_ptr<const TokenCache> held_out)
    : cache_(std::move(cache)), held_out_(std::move(held_out)), summary_(cache_->summary()) {
  if (held_out_ != nullptr) add_held_out(held_out_->summary(), summary_);
}

Row Dataset::row(int64_t index) const {
  ensure(index < rows(), "row {} of {}", index, rows());
  return cache_->row(index);
}

Row Dataset::held_out_row(int64_t index) const {
  ensure(index >= 0, "held-out row {}", index);
  return held_out_ != nullptr ? held_out_->row(index) : cache_->row(rows() + index);
}

RowLength Dataset::row_length() const {
  return [cache = cache_](int64_t row) { return cache->row_length(row); };
}

Dataset prepare_dataset(const DatasetOptions& options, const Notify& notify) {
  // The smaller comes first, so that a mistake in it shows soon.
  auto held_out = options.eval_paths.empty() ? nullptr : open_or_fill_cache(options_of_eval_paths(options), notify);
  Dataset dataset(open_or_fill_cache(options, notify), std::move(held_out));
  report(dataset.summary(), notify);
  return dataset;
}

DatasetSurvey survey_dataset(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes) {
  DatasetSurvey survey = survey_files(options, notify, sample_bytes);
  if (!options.eval_paths.empty()) {
    add_held_out(survey_files(options_of_eval_paths(options), notify, sample_bytes).summary, survey.summary);
  }
  report(survey.summary, notify);
  return survey;
}

void preview_dataset(const DatasetOptions& options, int64_t rows, const std::function<void(const Row& row)>& visit) {
  int64_t seen = 0;
  const EmitRow emit = [&](Part part, const Row& row) {
    if (part == Part::training && seen++ < rows) visit(row);
  };
  scan_dataset(options, find_data_files(options.paths, [](const std::string&) {}),
               {.emit = emit, .after_chunk = [&](const ScanState&) { return seen < std::max<int64_t>(rows, 1); }});
}

}  // namespace redco
