#include "core/data/preparation/caching.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

#include "core/base/hash.h"
#include "core/base/host.h"
#include "core/base/serialize.h"
#include "core/base/units.h"
#include "core/data/preparation/scan.h"
#include "core/spec/task_kind.h"

namespace redco {
namespace {

// Raise this whenever the same files and options come to give other rows.
constexpr int kPreparationVersion = 8;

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

}  // namespace

std::shared_ptr<const TokenCache> find_cache(const DataSource& source) { return TokenCache::open(cache_path(source)); }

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

}  // namespace redco
