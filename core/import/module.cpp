#include "core/import/module.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/text.h"
#include "core/import/blocks.h"
#include "core/import/index_uses.h"
#include "core/import/lower.h"
#include "core/import/tracer.h"
#include "core/store/pt2_archive.h"

namespace redco {
namespace pt2 {
namespace {

// A state is read and saved as floats.
bool is_exact_as_floats(const Array& array) {
  for (int64_t index = 0, count = array.count(); index < count && array.type->kind == NumberType::Kind::integer;
       ++index) {
    if (std::abs(array.at(index)) > 0x1p24) return false;
  }
  return true;
}

class Importer {
 public:
  explicit Importer(const ModuleSettings& settings) : settings_(settings), module_{settings.file} {}

  Module run() && {
    const Pt2Archive archive = open_pt2(settings_.file);
    const ExportedProgram program = read_program(archive.graph_json.view, settings_.file, settings_.row_sizes);
    module_.blocks = find_blocks(program);
    list_inputs(archive, program);
    trace(settings_.file, archive, program, /*is_training=*/true, module_.training);
    if (const Path& file = settings_.eval_file; !file.empty()) {
      const Pt2Archive other = open_pt2(file);
      trace(file, other, read_program(other.graph_json.view, file, settings_.row_sizes), /*is_training=*/false,
            module_.evaluation);
    } else {
      trace(settings_.file, archive, program, /*is_training=*/false, module_.evaluation);
    }
    mark_loss_block();
    describe_weights();
    settle_lowering(module_);
    return std::move(module_);
  }

 private:
  void list_inputs(const Pt2Archive& archive, const ExportedProgram& program) {
    std::multimap<const char*, int> by_address;
    for (const GraphInput& input : program.inputs) {
      const auto info = program.body.tensors.find(input.tensor);
      if (input.kind == GraphInput::Kind::column)
        add_column(input, info == program.body.tensors.end() ? TensorInfo{} : info->second);
      const auto tensor = archive.state_dict.find(input.name);
      if (input.kind == GraphInput::Kind::column || tensor == archive.state_dict.end()) continue;
      const Array& array = tensor->second.array;
      if (array.count() == 0 || !is_exact_as_floats(array)) continue;  // it is a constant, then
      if (std::ranges::any_of(array.sizes, counts_rows))
        fail_input("{}: '{}' has a dimension of over 2^30. Cut it into several.", settings_.file.string(), input.name);
      const auto [first, end] = by_address.equal_range(array.bytes.view.data());
      auto same = std::find_if(first, end, [&](const auto& other) {
        return are_tied(array, archive.state_dict.at(module_.weights[other.second].names[0]).array);
      });
      if (same == end) {
        same = by_address.emplace(array.bytes.view.data(), std::ssize(module_.weights));
        const bool is_integer = array.type->kind != NumberType::Kind::real;
        const bool is_parameter = input.kind == GraphInput::Kind::parameter;
        module_.weights.push_back(
            {{}, array.sizes, is_integer, is_parameter, is_parameter && !is_integer && tensor->second.requires_grad});
      }
      module_.weights[same->second].names.push_back(input.name);
      weights_by_name_[input.name] = same->second;
    }
    if (module_.columns.empty())
      fail_input("{}: forward takes no tensor, so it has no data to train on.", settings_.file.string());
  }

  void add_column(const GraphInput& input, const TensorInfo& info) {
    if (!info.problem.empty() || !has_row_for_each_example(info.sizes) || product_of(info.sizes) / kRows > kLargestSize)
      fail_input("{}: '{}' must be real or whole numbers, with the batch's rows along its first dimension alone.",
                 settings_.file.string(), input.name);
    module_.columns.push_back(
        {input.name, {info.sizes.begin() + 1, info.sizes.end()}, input.is_dynamic, info.is_integer()});
    if (!info.is_boolean()) return;
    std::vector<int32_t> elements(module_.columns.back().width());
    std::iota(elements.begin(), elements.end(), 0);
    module_.columns.back().ranges.push_back({std::move(elements), 2});
  }

  Tensor source_of(const Path& file, const Pt2Archive& archive, const GraphInput& input, Trace& trace) const {
    if (input.kind == GraphInput::Kind::column) {
      const auto column = std::ranges::find(module_.columns, input.name, &DenseField::name);
      if (column == module_.columns.end())
        fail_input("{}: it takes a '{}', and {} does not.", file.string(), input.name, settings_.file.string());
      Sizes sizes = column->sizes;
      sizes.insert(sizes.begin(), kRows);
      return {trace,
              trace.add({Column{static_cast<int>(column - module_.columns.begin())}, sizes, {}, column->is_integer})};
    }
    if (const auto index = weights_by_name_.find(input.name); index != weights_by_name_.end()) {
      const ModuleWeight& weight = module_.weights[index->second];
      if (const auto own = archive.state_dict.find(input.name);
          own != archive.state_dict.end() && own->second.array.sizes != weight.sizes)
        fail_input("{}: '{}' is {} here, and {} in {}. Export both from the same module.", file.string(), input.name,
                   describe_sizes(own->second.array.sizes), describe_sizes(weight.sizes), settings_.file.string());
      return {trace, trace.add({Weight{index->second}, weight.sizes, {}, weight.is_integer})};
    }
    const auto& tensors = input.kind == GraphInput::Kind::constant ? archive.constants : archive.state_dict;
    const auto found = tensors.find(input.name);
    if (found == tensors.end() || (input.kind == GraphInput::Kind::parameter && found->second.array.count() > 0))
      fail_input("{}: '{}' is not among the tensors of {}. Export the module again.", file.string(), input.name,
                 settings_.file.string());
    const Array& array = found->second.array;
    require(array.count() <= int64_t{1} << 27,
            "it reads a constant of over 2^27 elements; make that a persistent buffer");
    std::vector<double> values(array.count());
    array.read(0, values);
    return literal(trace, array.sizes, values, array.type->kind != NumberType::Kind::real);
  }

  void trace(const Path& file, const Pt2Archive& archive, const ExportedProgram& program, bool is_training,
             Trace& trace) {
    const InputSource source = [&](const GraphInput& input) { return source_of(file, archive, input, trace); };
    try {
      const TraceSettings settings{is_training, settings_.masks_have_gaps, settings_.is_private};
      const std::map<std::string, Tensor> changed =
          trace_program(program, settings, source, blocks_of_calls(program, module_.blocks), trace);
      for (const auto& [name, value] : changed) {
        if (is_training) assign_weight(name, value);
      }
    } catch (const Unsupported& reasons) {
      fail_input("{}: redco cannot run all of this module. Write these parts with other ops:\n       {}", file.string(),
                 reasons.what());
    }
    check_outputs(file, trace);
    note_index_uses(trace, module_.columns);
    trace.prune();
  }

  void assign_weight(const std::string& name, Tensor value) {
    const auto index = weights_by_name_.find(name);
    if (index == weights_by_name_.end() || module_.weights[index->second].is_trained)
      fail_input(
          "{}: forward changes '{}' in place. For that it must be a persistent buffer, or a parameter that is not "
          "trained.",
          settings_.file.string(), name);
    ModuleWeight& weight = module_.weights[index->second];
    weight.is_changed = true;
    value = reshape(value, weight.sizes);
    value.trace->assignments[index->second] = (weight.is_integer ? to_integer(value) : detach(to_real(value))).id;
  }

  static void check_outputs(const Path& file, const Trace& trace) {
    constexpr std::array kLogged{"step",  "grad_norm", "learning_rate",  "step_seconds",
                                 "epoch", "tokens",    "trained_tokens", "epsilon"};
    if (trace.outputs.empty() || trace.outputs[0].first != "loss")
      fail_input("{}: the loss that forward returns is no tensor.", file.string());
    if (const Step& loss = trace.steps[trace.outputs[0].second]; product_of(loss.sizes) != 1 || loss.is_integer)
      fail_input("{}: the loss is {} {}, and must be one real number. Return its mean.", file.string(),
                 loss.is_integer ? "integers of" : "of", describe_sizes(loss.sizes));
    for (const auto& [name, id] : trace.outputs) {
      const auto is_plain = [](char letter) {
        return std::isalnum(static_cast<unsigned char>(letter)) != 0 || std::strchr("_-./@ ", letter) != nullptr;
      };
      if (name.empty() || name.find('\0') != kNowhere || !std::ranges::all_of(name, is_plain) ||
          (product_of(trace.steps[id].sizes) == 1 && std::ranges::count(kLogged, name) > 0))
        fail_input(
            "{}: forward returns a '{}'. Give it a name of letters, digits and _ that is not one of redco's own "
            "measures.",
            file.string(), name);
    }
  }

  void mark_loss_block() {
    if (find_head(module_.training) < 0) return;
    module_.blocks.push_back({"head", Block::Kind::loss});
    for (Trace* trace : {&module_.training, &module_.evaluation}) {
      for (int id = find_head(*trace); id >= 0 && id < std::ssize(trace->steps); ++id)
        trace->steps[id].block = static_cast<int>(module_.blocks.size()) - 1;
    }
  }

  // Where each is first read, and what its axes are for. Only the printed plan and the choice of chunks go by those.
  void describe_weights() {
    for (ModuleWeight& weight : module_.weights) {
      weight.block = static_cast<int>(module_.blocks.size()) - 1;
      weight.cuts.resize(weight.sizes.size());
      weight.roles = {"out", "in"};
      weight.roles.resize(weight.sizes.size(), "tap");
    }
    const Trace& trace = module_.training;
    const auto weight_at = [&](int id) {
      return trace.steps[id].as<Weight>() == nullptr ? nullptr : &module_.weights[trace.steps[id].as<Weight>()->index];
    };
    const int head = find_head(trace);
    std::set<int64_t> widened;  // the sizes that a layer has widened its input to
    for (int id = 0; id < std::ssize(trace.steps); ++id) {
      const Step& step = trace.steps[id];
      for (const int input : step.inputs) {
        if (ModuleWeight* weight = weight_at(input)) weight->block = std::min(weight->block, step.block);
      }
      ModuleWeight* matrix = step.as<Product>() != nullptr ? weight_at(step.inputs[1]) : nullptr;
      if (matrix != nullptr && matrix->sizes.size() == 2 && matrix->roles[0] != kVocabDim &&
          step.as<Product>()->b == "nk") {
        matrix->is_linear = matrix->names[0].ends_with(".weight");
        const int wider = matrix->sizes[0] > matrix->sizes[1] ? 0 : 1;
        if (module_.blocks[step.block].kind == Block::Kind::layer && matrix->sizes[wider] > matrix->sizes[1 - wider] &&
            (wider == 0 || widened.contains(matrix->sizes[1]))) {
          matrix->roles[wider] = kFeedForwardDim;
          widened.insert(matrix->sizes[wider]);
        }
        if (id == head) matrix->roles = {kVocabDim, "in"};
      }
      if (step.as<Gathered>() == nullptr || step.as<Gathered>()->axis != 0) continue;
      const Step& spread = trace.steps[step.inputs[0]];
      ModuleWeight* table = weight_at(spread.as<Reshaped>() != nullptr ? spread.inputs[0] : step.inputs[0]);
      if (table != nullptr && table->sizes.size() == 2) table->roles = {kVocabDim, "out"};
    }
  }

  const ModuleSettings& settings_;
  Module module_;
  std::map<std::string, int> weights_by_name_;
};

}  // namespace
}  // namespace pt2

std::shared_ptr<const Module> import_module(const ModuleSettings& settings) {
  return std::make_shared<const Module>(pt2::Importer(settings).run());
}

std::vector<DenseField> predicted_fields(const Module& module) {
  std::vector<DenseField> fields;
  for (const auto& [name, id] : module.evaluation.outputs) {
    const pt2::Step& step = module.evaluation.steps[id];
    if (pt2::has_row_for_each_example(step.sizes))
      fields.push_back({name, {step.sizes.begin() + 1, step.sizes.end()}, {}, step.is_integer});
  }
  return fields;
}

std::vector<DenseField> require_columns_for_prediction(const Module& module) {
  const pt2::Trace& trace = module.evaluation;
  std::vector<int> roots;
  for (const auto& [name, id] : trace.outputs) {
    if (pt2::has_row_for_each_example(trace.steps[id].sizes)) roots.push_back(id);
  }
  const std::vector<bool> is_needed = pt2::find_needed(trace, roots);
  std::vector<DenseField> columns;
  for (size_t id = 0; id < trace.steps.size(); ++id) {
    if (const auto* column = trace.steps[id].as<pt2::Column>(); column != nullptr && is_needed[id])
      columns.push_back(module.columns[column->index]);
  }
  if (columns.empty())
    fail_input(
        "{}: forward returns nothing to predict. Return a dict that has, beside 'loss', tensors with a row for each "
        "example.",
        module.file.string());
  return columns;
}

}  // namespace redco
