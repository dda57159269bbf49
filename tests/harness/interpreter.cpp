#include "tests/harness/interpreter.h"

#include "backends/cpu/cpu_device.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

TensorView selected(TensorView view, const Select& select) {
  const auto dim = std::ranges::find(view.extents, select.dim, &Extent::name);
  view.data += select.index * dim->stride * element_bytes(view.dtype);
  if (select.run.size == 0) {
    view.extents.erase(dim);
  } else {
    *dim = {select.run.name, select.run.size, dim->stride};
  }
  return view;
}

}  // namespace

NamedTensors interpret(const Graph& graph, NamedTensors tensors) {
  const std::unique_ptr<Device> device = make_reference_device();
  std::vector<std::vector<uint32_t>> memory(graph.values.size());
  std::vector<TensorView> views(graph.values.size());
  const auto read = [&](ValueId value) {
    std::vector<float> floats(views[value].element_count());
    convert_to_floats(views[value].dtype, views[value].data, floats.data(), std::ssize(floats));
    return floats;
  };

  for (const Node& node : graph.nodes) {
    KernelCall call{node.op};
    for (const ValueId input : node.inputs) call.inputs.push_back(views[input]);
    for (const ValueId output : node.outputs) {
      views[output] = dense_view(graph.type(output));
      memory[output].resize(views[output].element_count());
      views[output].data =
          node.rules.returns_input ? call.inputs[0].data : reinterpret_cast<std::byte*>(memory[output].data());
      call.outputs.push_back(views[output]);
    }

    if (node.op.is<Input>() || node.op.is<State>()) {
      const std::vector<float>& given =
          tensors.at(node.op.is<Input>() ? node.op.attributes() : graph.state_of(node)->name);
      convert_from_floats(call.outputs[0].dtype, given.data(), call.outputs[0].data, call.outputs[0].element_count());
    } else if (node.op.is<Assign>()) {
      device->launch(Stream::compute, {Copy{}, {call.inputs[1]}, {call.inputs[0]}});
    } else if (const auto* select = node.op.get_if<Select>()) {
      device->launch(Stream::compute, {Copy{}, {selected(call.inputs[0], *select)}, call.outputs});
    } else if (const auto* placing = node.op.get_if<SelectGrad>()) {
      device->launch(Stream::compute, {Copy{}, call.inputs, {selected(call.outputs[0], placing->select)}});
    } else if (node.op.is<Add>()) {
      for (size_t term = 1; term < call.inputs.size(); ++term) {
        device->launch(Stream::compute,
                       {Add{}, {term == 1 ? call.inputs[0] : call.outputs[0], call.inputs[term]}, call.outputs});
      }
    } else if (!node.rules.returns_input || !node.rules.mutated.empty()) {
      device->launch(Stream::compute, call);
    }
  }

  for (const Node& node : graph.nodes) {
    if (const StateInfo* state = graph.state_of(node)) tensors[state->name] = read(node.outputs[0]);
  }
  for (const Result& result : graph.results) tensors[std::string(result.name.text())] = read(result.value);
  return tensors;
}

}  // namespace redco
