// The input is a header's value, which every reader of the hub's headers gets. It is also read as an hf:// address,
// as a data set's card and as a split.
#include "core/hub/dataset.h"
#include "core/hub/dataset_splits.h"
#include "core/hub/refusal.h"
#include "core/hub/repository.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  const std::string text(input);
  for (const char* header : {"ratelimit", "retry-after"}) {
    const std::optional<double> seconds = asked_pause_seconds({.status = 429, .headers = {{header, text}}});
    ensure(seconds.value_or(1) >= 1, "a pause is shorter than the hub's rounding");
  }

  const std::string hub = "https://hub.invalid";
  const std::string next = next_page({.url = hub + "/api/models/a/b/tree/c", .headers = {{"link", text}}});
  ensure(next.empty() || text.find('<') != std::string::npos, "a link comes from nowhere");
  ensure(same_origin(next, hub) == same_origin(hub, next), "an origin depends on the order of the addresses");

  ensure(unescape_segment(escape_segment(text)) == text, "escaping changes a name");
  if (stays_inside(text)) {
    ensure((Path("/cache") / text).lexically_normal().string().starts_with("/cache/"), "a file leaves its folder");
  }

  const std::vector<std::string> files{"data/train-00000-of-00001.parquet", "en/test.csv", "a.jsonl.gz", text};
  const std::vector<NamedSplit> splits = find_splits(files, text, std::nullopt, "");
  if (text.starts_with("train")) {
    for (const SplitSlice& slice : parse_slices(text, splits, "")) {
      const Range rows = slice.rows_among(1234);
      ensure(rows.begin >= 0 && rows.begin <= rows.end() && rows.end() <= 1234, "a slice leaves its split");
    }
  }

  // Offline, and with nothing in the cache, so a good address is refused too, once it has been read.
  static const HubSettings settings{.cache_folder = write_input("empty", "").parent_path(), .offline = true};
  fetch_dataset_files(std::string(kHubScheme) + text, DataUse::training, settings, [](const Path&) { return true; });
}

}  // namespace redco
