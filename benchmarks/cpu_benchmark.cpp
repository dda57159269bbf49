// Times the CPU kernels at the sizes of three real training steps. Build it with `ninja cpu_benchmark`.
//
//   cpu_benchmark [THREADS [FILTER [library|redco [avx2]]]]
//
// It runs the cases whose names match FILTER, such as 'contract/*/fp32/*', and reports each one's best time. Weights
// are read from main memory, as in a real step, and the rest from the cache if they fit.
#include <fmt/format.h>
#include <fnmatch.h>
#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include "backends/cpu/cpu_device.h"
#include "core/base/units.h"
#include "core/device/check/kernel_case_list.h"
#include "core/device/kernel_ops.h"
#include "core/device/workspace.h"

namespace redco {
namespace {

using enum DType;
using List = KernelCaseList;

struct Model {
  std::string name;
  int64_t batch, seq, hidden, kv, group, ffn, words;
  Nonlinearity activation;
  float dropout;
};

Extent tokens_of(const Model& model) { return List::dim("token", model.batch * model.seq); }

void add_linear(List& list, const Model& model, const char* layer, int64_t inputs, int64_t outputs) {
  const Extent token = tokens_of(model);
  const Extent in = List::dim("in", inputs);
  const Extent out = List::dim("out", outputs);
  const std::vector<int64_t> padded{round_up(outputs, 64), 1};
  const auto start = [&](const char* pass) -> List& {
    return list.add(fmt::format("{}/{}_{}", model.name, layer, pass), Contract{});
  };
  start("forward").in({token, in}).in({out, in}).out({token, out}).strided(padded);
  start("dinput").in({token, out}).strided(padded).in({out, in}).out({token, in});
  start("dweight").in({token, out}).strided(padded).in({token, in}).out(f32, {out, in});
}

void add_attention(List& list, const Model& model) {
  const Extent batch = List::dim("batch", model.batch);
  const Extent kv = List::dim("kv", model.kv);
  const Extent group = List::dim("group", model.group);
  const Extent query = List::dim("query", model.seq);
  const Extent head_dim = List::dim("head_dim", model.hidden / model.kv / model.group);
  const Extents q{batch, query, kv, group, head_dim};
  const Extents k{batch, List::dim("key", model.seq), kv, head_dim};
  const Extents statistics{batch, kv, group, query};
  const Attention op{.scale = 0.125F, .mask = {.causal = true}, .dropout = model.dropout};
  const auto start = [&](const Op& pass) -> List& {
    list.add(model.name, pass).in(q).in(k).in(k);
    return model.dropout > 0 ? list.in(i32, {List::dim("half", 2)}) : list;
  };
  start(op).out(q).out(f32, statistics);
  start(AttentionGrad{op}).in(q).in(f32, statistics).equal_to(6).in(q).out(q).out(k).out(k);

  const Extent seq = List::dim("query", model.seq);
  const Extents table{List::dim("position", model.seq), List::dim("half", 2), List::dim("pair", head_dim.size / 2)};
  list.add(model.name, Rotary{}).in(q).in(i32, {batch, seq}).between(0, 100).in(f32, table).out(q);
}

void add_streams(List& list, const Model& model) {
  const Extent token = tokens_of(model);
  const Extent hidden = List::dim("hidden", model.hidden);
  const Extents x{token, hidden};
  const Extents wide{token, List::dim("ffn", model.ffn)};
  const Extents logits{token, List::dim("word", model.words)};
  const std::string& name = model.name;
  const Norm norm{model.dropout > 0, 1e-5F};
  list.add(name, Add{}).in(x).in(x).out(x);
  list.add(name, Dropout{0.1F}).in(x).in(i32, {List::dim("half", 2)}).out(x);
  list.add(name, norm).in(x).in(f32, {hidden}).out(x);
  list.add(name, NormGrad{norm}).in(x).in(x).in(f32, {hidden}).out(x).out(f32, {hidden});
  list.add(name, Activation{model.activation}).in(wide).in(wide).out(wide);
  list.add(name, ActivationGrad{model.activation}).in(wide).in(wide).in(wide).out(wide).out(wide);
  list.add(name + "/bias", Reduce{Reduction::sum}).in(wide).out(f32, {wide[1]});
  list.add(name + "/logits", Reduce{Reduction::max}).in(logits).out(f32, {token});
  const auto start = [&](const Op& op) -> List& {
    return list.add(name, op).in(logits).in(f32, {token}).in(i32, {token});
  };
  start(SoftmaxSums{}).out(f32, {token}).out(f32, {token});
  start(SoftmaxSumsGrad{}).in(f32, {token}).in(f32, {token}).out(logits).over(0);
}

// One decoding step of eight rows, whose caches are full.
void add_cached_attention(List& list, const Model& model) {
  const Extent batch = List::dim("batch", 8);
  const Extent kv = List::dim("kv", model.kv);
  const Extent query = List::dim("query", 1);
  const Extent head_dim = List::dim("head_dim", model.hidden / model.kv / model.group);
  const Extents q{batch, query, kv, List::dim("group", model.group), head_dim};
  const Extents cache{batch, List::dim("slot", 2048), kv, head_dim};
  list.add(model.name, CachedAttention{0.125F})
      .in(q)
      .in(cache)
      .in(cache)
      .in(i32, {batch, query, List::dim("place", 2048)});
  list.holding([](int64_t index) { return static_cast<double>(index % 2048); }).out(q);
}

// T5's bias, on its way from the table to attention and back.
void add_position_bias(List& list) {
  const Extent query = List::dim("query", 512);
  const Extent key = List::dim("key", 512);
  const Extent head = List::dim("head", 12);
  const Extents table{List::dim("bucket", 32), head};
  list.add("t5_bias", Gather{}).in(table).in(i32, {query, key}).between(0, 32).out({query, key, head});
  list.add("t5_bias/heads_first", Copy{}).in({query, key, head}).out({head, query, key});
  list.add("t5_bias/heads_last", Copy{}).in({head, query, key}).out({query, key, head});
  list.add("t5_bias", Scatter{}).in({query, key, head}).in(i32, {query, key}).between(0, 32).out(f32, table);
}

void add_optimizer(List& list) {
  const Extents weight{List::dim("out", 4096), List::dim("in", 4096)};
  list.add("cast", Copy{}).in(weight).out(bf16, weight);
  list.add("zero", Fill{}).out(weight);
  list.add("norm", SumSquares{}).in(weight).out({});
  list.add("adamw", Update{Update::Rule::adamw, 0.9, 0.999, 1e-8F, 0.01F});
  list.in({}).equal_to(1e-3).in(i32, {}).equal_to(1).in({}).equal_to(1);
  list.in(weight).in(weight).in(weight).in(weight).between(0, 1);
}

std::vector<KernelCase> benchmark_cases(DType dtype) {
  const Model models[] = {{"distilgpt2", 4, 128, 768, 12, 1, 3072, 50257, Nonlinearity::gelu_tanh, 0.1F},
                          {"smollm2", 4, 128, 576, 3, 3, 1536, 49152, Nonlinearity::silu, 0},
                          {"small_llama", 16, 256, 256, 4, 2, 704, 259, Nonlinearity::silu, 0}};
  List list(1, dtype, Sizing::aligned);
  for (const Model& model : models) {
    add_linear(list, model, "query", model.hidden, model.hidden);
    if (model.group > 1) add_linear(list, model, "key", model.hidden, model.hidden / model.group);
    add_linear(list, model, "up", model.hidden, model.ffn);
    add_linear(list, model, "down", model.ffn, model.hidden);
    add_linear(list, model, "head", model.hidden, model.words);
    add_attention(list, model);
    add_streams(list, model);
    add_cached_attention(list, model);
  }
  add_position_bias(list);
  add_attention(list, {"smollm2_long", 1, 2048, 576, 3, 3});
  if (dtype == f32) add_optimizer(list);
  return list.take();
}

// A tensor's memory. A weight has enough copies to outgrow the cache, and they are used in turn.
struct Operand {
  TensorView* view;
  int64_t copy_bytes, copies;
  Memory memory;
};

Operand make_operand(Device& device, TensorView& view, const Contents& contents) {
  constexpr int64_t kColdBytes = 96 * kMiB;
  constexpr int64_t kPeriod = 4096;  // elements, after which the contents repeat
  const int64_t size = element_bytes(view.dtype);
  const int64_t copy_bytes = round_up(view.span_bytes(), kPeriod * size);
  const int64_t copies =
      has_dim(view.shape(), "out") && has_dim(view.shape(), "in") ? ceil_div(kColdBytes, copy_bytes) : 1;
  Memory memory = device.allocate(copies * copy_bytes);
  for (int64_t index = 0; index < kPeriod; ++index) {
    const auto value = static_cast<float>(contents(index));
    if (view.dtype == i32) {
      reinterpret_cast<int32_t*>(memory.get())[index] = static_cast<int32_t>(value);
    } else {
      convert_from_floats(view.dtype, &value, memory.get() + index * size, 1);
    }
  }
  for (int64_t at = kPeriod * size; at < copies * copy_bytes; at += kPeriod * size) {
    std::copy_n(memory.get(), kPeriod * size, memory.get() + at);
  }
  return {&view, copy_bytes, copies, std::move(memory)};
}

void measure(Device& device, KernelCase& test) {
  using Clock = std::chrono::steady_clock;
  KernelCall& call = test.call;
  std::vector<Operand> operands;
  for (size_t i = 0; i < call.inputs.size(); ++i)
    operands.push_back(make_operand(device, call.inputs[i], test.inputs[i]));
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    operands.push_back(make_operand(device, call.outputs[i], test.outputs[i]));
  }
  const Memory workspace = device.allocate(workspace_bytes(device.target(), call));
  call.workspace = workspace.get();
  device.prepare(call);

  double best_seconds = INFINITY;
  const auto deadline = Clock::now() + std::chrono::milliseconds(80);
  for (int64_t turn = 0; turn < 3 || Clock::now() < deadline; ++turn) {
    for (Operand& each : operands) each.view->data = each.memory.get() + turn % each.copies * each.copy_bytes;
    for (const Overwrite& each : test.overwrites) call.outputs[each.output].data = call.inputs[each.input].data;
    const auto start = Clock::now();
    device.launch(Stream::compute, call);
    best_seconds = std::min(best_seconds, std::chrono::duration<double>(Clock::now() - start).count());
  }
  int64_t bytes = 0;
  for (const Operand& each : operands) bytes += each.view->span_bytes();
  const double flops = call.op.flops(call.signature());
  fmt::print("{:<48} {:9.3f} ms {:6.0f} GFLOP/s {:6.1f} GB/s\n", test.name.substr(0, test.name.rfind('/')),
             best_seconds * 1e3, flops / best_seconds * 1e-9, static_cast<double>(bytes) / best_seconds * 1e-9);
}

}  // namespace
}  // namespace redco

int main(int count, char** arguments) {
  using namespace redco;
  if (count > 4 && std::string_view(arguments[4]) == "avx2") {
    hwy::DisableTargets(HWY_AVX3);
    setenv("ONEDNN_MAX_CPU_ISA", "AVX2", 1);
  }
  ProductsBy products = ProductsBy::fastest;
  if (count > 3) products = std::string_view(arguments[3]) == "library" ? ProductsBy::library : ProductsBy::redco;
  const auto device = make_cpu_device(count > 1 ? std::max(std::atoi(arguments[1]), 1) : 1, products);
  for (const DType dtype : {f32, bf16}) {
    for (KernelCase& test : benchmark_cases(dtype)) {
      if (count < 3 || fnmatch(arguments[2], test.name.c_str(), 0) == 0) measure(*device, test);
    }
  }
}
