#include "core/store/pt2_archive.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/zip.h"

namespace redco {
namespace {

class ArchiveReader {
 public:
  explicit ArchiveReader(const Path& path)
      : path_(path), whole_(map_file(path)), files_(read_zip(whole_, path, "torch.export.save")) {
    // All the files lie in one folder, which is named after the archive as it was saved.
    if (!files_.empty()) root_ = files_.begin()->first.substr(0, files_.begin()->first.find('/') + 1);
  }

  Pt2Archive run() const {
    if (files_.contains(root_ + "data.pkl"))
      refuse("torch.save wrote this, and it has no graph. Use torch.export.export, and then torch.export.save");
    if (!files_.contains(root_ + "data/weights/model_weights_config.json"))
      refuse("this is not what torch.export.save writes since PyTorch 2.9. Export the module again");
    if (files_.contains(root_ + "byteorder") && file("byteorder").view != "little")
      refuse("this was saved on a big-endian machine. Export the module again");
    try {
      return {whole_, file("models/model.json"), tensors("data/weights/", "model_weights_config.json"),
              tensors("data/constants/", "model_constants_config.json")};
    } catch (const nlohmann::json::exception& error) {
      refuse(fmt::format("its list of tensors is damaged ({}). Export the module again", error.what()));
    }
  }

 private:
  [[noreturn]] void refuse(std::string_view complaint) const { fail_input("{}: {}.", path_.string(), complaint); }

  const SharedBytes& file(const std::string& name) const {
    const auto found = files_.find(root_ + name);
    if (found == files_.end()) refuse(fmt::format("this lacks {}. Export the module again", name));
    return found->second;
  }

  std::map<std::string, ArchivedTensor> tensors(const std::string& folder, const std::string& list) const {
    const nlohmann::json config = parse_sorted_json(file(folder + list).view);
    std::map<std::string, ArchivedTensor> all;
    for (const auto& [name, entry] : config.at("config").items()) {
      if (entry.at("use_pickle").get<bool>())
        refuse(fmt::format("'{}' is saved as a pickle, which redco never reads. Make it a plain tensor", name));
      const nlohmann::json& meta = entry.at("tensor_meta");
      Array array{find_number_type(&NumberType::torch, meta.at("dtype").get<int>())};
      if (array.type == nullptr)
        refuse(fmt::format("'{}' is complex, quantized or of eight bits. Convert it to float32", name));
      for (const nlohmann::json& size : meta.at("sizes")) array.sizes.push_back(size.at("as_int").get<int64_t>());
      for (const nlohmann::json& step : meta.at("strides")) array.strides.push_back(step.at("as_int").get<int64_t>());
      const SharedBytes& storage = file(folder + entry.at("path_name").get<std::string>());
      const auto first = meta.at("storage_offset").at("as_int").get<uint64_t>();
      if (first <= storage.view.size() / array.type->bytes)
        array.bytes = storage.part(first * array.type->bytes, std::string_view::npos);
      if (!array.is_sound())
        refuse(fmt::format("this lacks the values of '{}'. Export a module that is not on the meta device", name));
      all[name] = {std::move(array), meta.at("requires_grad").get<bool>()};
    }
    return all;
  }

  const Path& path_;
  SharedBytes whole_;
  ZipFiles files_;
  std::string root_;
};

}  // namespace

Pt2Archive open_pt2(const Path& path) { return ArchiveReader(path).run(); }

bool are_tied(const Array& one, const Array& other) {
  return one.bytes.view.data() == other.bytes.view.data() && one.count() > 0 && one.type == other.type &&
         one.sizes == other.sizes && one.strides == other.strides;
}

}  // namespace redco
