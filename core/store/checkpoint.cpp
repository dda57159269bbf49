#include "core/store/checkpoint.h"

#include <algorithm>
#include <charconv>

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/release.h"
#include "core/base/units.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

// A manifest opens with the checksum of all that follows it, in every format.
constexpr std::string_view kOpening = R"({"checksum":")";
constexpr size_t kChecksumDigits = 16;

[[noreturn]] void fail_damaged(const Path& file, std::string_view cause) {
  throw DamagedCheckpoint(fmt::format("{} {}", file.string(), cause));
}

uint64_t from_hex(const std::string& text, const Path& file) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (error != std::errc() || end != text.data() + text.size()) fail_damaged(file, "has a checksum that is no number");
  return value;
}

// A file that is there but may not be read, as for a lack of rights, is no sign of damage.
void require_file(const Path& file) {
  std::error_code error;
  if (!std::filesystem::exists(file, error) && !error) fail_damaged(file, "is missing");
}

Json json_of(const SavedState& state) {
  Json json{{"name", state.name}, {"shape", state.shape}};
  if (state.dtype != DType::f32) json["dtype"] = name_of(state.dtype);
  if (const std::optional<StoredAs>& stored = state.stored) {
    json["stored_as"] = {{"tensor", stored->tensor},
                         {"shape", stored->tensor_sizes},
                         {"offset", stored->offset},
                         {"strides", stored->strides}};
    if (stored->stays_f32) json["stored_as"]["stays_f32"] = true;
  }
  return json;
}

std::optional<DType> dtype_named(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::i32, DType::i8}) {
    if (name_of(dtype) == name) return dtype;
  }
  return std::nullopt;
}

SavedState state_of(const Json& json, const Path& path) {
  const std::optional<DType> dtype = dtype_named(json.value("dtype", "fp32"));
  if (!dtype) fail_damaged(path, "has a state of an unknown dtype");
  SavedState state{.name = json.at("name"), .shape = json.at("shape"), .dtype = *dtype};
  if (const auto stored = json.find("stored_as"); stored != json.end()) {
    state.stored = {stored->at("tensor"), stored->at("shape"), stored->at("offset"), stored->at("strides"),
                    stored->value("stays_f32", false)};
  }
  return state;
}

Manifest manifest_of(const Json& json, const Path& path) {
  Manifest manifest{.progress = {json.at("step"), json.at("rows_seen"), json.at("total_steps"),
                                 json.at("learning_rate"), json.at("seconds")},
                    .data_digest = from_hex(json.at("data_digest"), path),
                    .format = json.at("format")};
  const std::optional<DType> dtype = dtype_named(json.at("model_dtype"));
  if (!dtype || is_integer(*dtype)) fail_damaged(path, "has an unknown model_dtype");
  manifest.model_dtype = *dtype;
  for (const Json& state : json.at("states")) manifest.states.push_back(state_of(state, path));
  for (const Json& file : json.at("files")) {
    manifest.files.push_back({file.at("name"), file.at("bytes"), from_hex(file.at("checksum"), path)});
    const Path name = manifest.files.back().name;
    if (name.empty() || name.is_absolute() || std::ranges::count(name, Path("..")) > 0) {
      fail_damaged(path, "names a file in another folder");
    }
  }
  return manifest;
}

}  // namespace

Manifest read_manifest(const Path& checkpoint) {
  const Path path = checkpoint / kManifestName;
  require_file(path);
  const std::string text = read_file(path);
  const Json json = try_parse_ordered_json(text);
  if (json.is_discarded()) fail_damaged(path, "is cut off, or is not JSON");
  const std::string_view rest = std::string_view(text).substr(std::min(kOpening.size() + kChecksumDigits, text.size()));
  if (!text.starts_with(std::string(kOpening) + digest_text(hash_bytes(rest))))
    fail_damaged(path, "fails its checksum");
  try {
    if (const int format = json.at("format"); format > kCheckpointFormat) {
      fail_input("{} has format {}, and this redco reads up to format {}; use a newer redco", path.string(), format,
                 kCheckpointFormat);
    }
    return manifest_of(json, path);
  } catch (const Json::exception& error) {
    fail_damaged(path, fmt::format("is no manifest: {}", error.what()));
  }
}

void write_manifest(const Path& checkpoint, const Manifest& manifest) {
  const RunProgress& progress = manifest.progress;
  const Json head{{"format", kCheckpointFormat},
                  {"redco_version", release_number()},
                  {"step", progress.step},
                  {"rows_seen", progress.rows_seen},
                  {"total_steps", progress.total_steps},
                  {"learning_rate", progress.learning_rate},
                  {"seconds", progress.seconds},
                  {"data_digest", digest_text(manifest.data_digest)},
                  {"model_dtype", name_of(manifest.model_dtype)}};
  std::string rest = "\",";
  for (const auto& [key, value] : head.items()) rest += fmt::format("\n\"{}\":{},", key, dump_json(value));
  // An entry on each line, for people to read.
  const auto add_list = [&](std::string_view key, const auto& entries, const auto& to_json) {
    rest += fmt::format("\n\"{}\":[", key);
    for (const auto& entry : entries) rest += (&entry == entries.data() ? "\n" : ",\n") + dump_json(to_json(entry));
    rest += "]";
  };
  add_list("files", manifest.files, [](const SavedFile& file) {
    return Json{{"name", file.name}, {"bytes", file.size_bytes}, {"checksum", digest_text(file.checksum)}};
  });
  rest += ",";
  add_list("states", manifest.states, json_of);
  rest += "}\n";
  write_file(checkpoint / kManifestName, std::string(kOpening) + digest_text(hash_bytes(rest)) + rest);
}

SavedFile describe_file(const Path& path) {
  constexpr int64_t kBlockBytes = 256 * kKiB;
  const File file(path, File::Mode::read);
  const int64_t size_bytes = file.size_bytes();
  Checksum checksum;
  std::string block;
  for (int64_t done = 0; done < size_bytes; done += kBlockBytes) {
    block.resize(std::min(kBlockBytes, size_bytes - done));
    file.read_at(done, block.data(), std::ssize(block));
    checksum.add(block);
  }
  return {path.filename(), size_bytes, checksum.value()};
}

void verify_file(const Path& checkpoint, const SavedFile& file) {
  const Path path = checkpoint / file.name;
  require_file(path);
  const SavedFile found = describe_file(path);
  if (found.size_bytes != file.size_bytes) {
    fail_damaged(
        path, fmt::format("has {} bytes, and had {}", format_count(found.size_bytes), format_count(file.size_bytes)));
  }
  if (found.checksum != file.checksum) fail_damaged(path, "fails its checksum");
}

}  // namespace redco
