#include "core/data/dataset.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/data/scan.h"
#include "core/data/token_cache.h"

namespace redco {
namespace {

// Raise this whenever the same files and options come to give other rows.
constexpr int kPreparationVersion = 1;

Path cache_path(const DatasetOptions& options, std::span<const DataFile> files) {
  uint64_t key = hash_bytes(
      fmt::format("{} {} {} {} {} {} {} {}", kPreparationVersion, fingerprint(files), fingerprint(options.tokenizer),
                  options.max_length.value_or(-1), options.model_max_length.value_or(-1), options.vocab_size,
                  options.overlong ? static_cast<int>(*options.overlong) : -1, options.task_is_causal_lm));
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

// Some file systems lock only within a host. Under a lock the name repeats, so what a kill left gets overwritten.
Path aside_path(const Path& path, bool is_locked) {
  std::array<char, 128> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("{}.{}.{}.partial", path.string(), host.data(), is_locked ? 0 : ::getpid());
}

std::shared_ptr<const TokenCache> fill_cache(const Path& path, const DatasetOptions& options,
                                             std::span<const DataFile> files) {
  make_folder(path.parent_path());
  const File lock_file(path.string() + ".lock", File::Mode::create);
  const bool is_locked = lock(lock_file);
  if (auto filled_meanwhile = TokenCache::open(path)) return filled_meanwhile;

  TokenCacheWriter writer(path, aside_path(path, is_locked));
  const DatasetSummary summary = scan_dataset(options, files, [&](const Row& row) { writer.add(row); });
  if (cache_path(options, files) != path) {
    fail_input("{}: the data changed while it was being read; run again when it is complete",
               options.paths[0].string());
  }
  writer.finish(summary);
  auto cache = TokenCache::open(path);
  if (cache == nullptr)
    fail_run("{}: this does not read back as written; set cache_dir to another disk", path.string());
  return cache;
}

void report(const DatasetSummary& summary, const Notify& notify) {
  const DatasetTotals& totals = summary.totals;
  const std::string_view about = summary.estimated ? "about " : "";
  for (const std::string& note : summary.notes) notify(note);
  if (totals.lost_tokens > 0) {
    notify(fmt::format("{} {}{} longer than max_length ({}), losing {}{}",
                       totals.dropped_examples > 0 ? "dropped" : "truncated", about,
                       counted(totals.dropped_examples + totals.truncated_examples, "example"),
                       format_count(summary.max_length), about, counted(totals.lost_tokens, "token")));
  }
  if (totals.skipped_rows > 0) {
    notify(fmt::format("skipped {}{} with no trained token", about, counted(totals.skipped_rows, "row")));
  }
}

}  // namespace

const DatasetSummary& Dataset::summary() const { return cache_->summary(); }

Row Dataset::row(int64_t index) const { return cache_->row(index); }

RowLength Dataset::row_length() const {
  return [cache = cache_](int64_t row) { return cache->row_length(row); };
}

Dataset prepare_dataset(const DatasetOptions& options, const Notify& notify) {
  const std::vector<DataFile> files = find_data_files(options.paths, notify);
  const Path path = cache_path(options, files);
  std::shared_ptr<const TokenCache> cache = TokenCache::open(path);
  if (cache == nullptr) cache = fill_cache(path, options, files);
  report(cache->summary(), notify);
  return Dataset(std::move(cache));
}

DatasetSurvey survey_dataset(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes) {
  const std::vector<DataFile> files = find_data_files(options.paths, notify);
  DatasetSurvey survey;
  if (auto cache = TokenCache::open(cache_path(options, files))) {
    const Dataset dataset(std::move(cache));
    survey = {dataset.summary(), dataset.row_length()};
  } else {
    std::vector<int64_t> lengths;
    const EmitRow measure = [&](const Row& row) { lengths.push_back(std::ssize(row.input_ids)); };
    survey.summary = scan_dataset(options, files, measure, sample_bytes);
    if (!survey.summary.estimated) {
      survey.row_length = [lengths = std::move(lengths)](int64_t row) { return lengths.at(row); };
    }
  }
  report(survey.summary, notify);
  return survey;
}

}  // namespace redco
