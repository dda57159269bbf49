#include "app/self_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/device/check/kernel_cases.h"
#include "core/device/check/kernel_check.h"
#include "core/device/cuda_attention.h"
#include "core/device/geometry.h"
#include "core/device/share.h"
#include "core/ir/ops/contract.h"

namespace redco {
namespace {

constexpr uint64_t kSeed = 1;

// The calls of one kind run the same code, and so pass or fail together.
struct KernelKind {
  std::string_view op;
  bool is_bf16 = false;  // any of its operands
  bool is_attention = false;
  AttentionPath path = AttentionPath::tiled;  // that the plan gives it
  bool is_batched = false;                    // several products in one call

  auto operator<=>(const KernelKind&) const = default;  // NOLINT(modernize-use-nullptr): its own "!= 0"
  bool is_product() const { return op == Contract::kName; }
};

KernelKind kind_of(const Target& target, const KernelCall& call) {
  const auto has_bf16 = [](const auto& views) {
    return std::ranges::count(views, DType::bf16, &TensorView::dtype) > 0;
  };
  const bool attends = is_attention(call);
  return {call.op.name(), has_bf16(call.inputs) || has_bf16(call.outputs), attends,
          attends ? cuda_attention_choice(target, call).path : AttentionPath::tiled,
          call.op.is<Contract>() && product_of(call).batches > 1};
}

std::set<KernelKind> kinds_in(const Target& target, std::span<const Program> programs) {
  std::set<KernelKind> kinds;
  for (const Program& program : programs) {
    for (const Segment& segment : program.segments) {
      for (const Instruction& instruction : segment.instructions) {
        const auto* launch = std::get_if<Launch>(&instruction.work);
        if (launch == nullptr) continue;
        KernelKind kind = *kinds.insert(kind_of(target, *launch->call)).first;
        // cuDNN may take the cases, and refuse the job's own shape.
        if (is_cudnn(std::exchange(kind.path, AttentionPath::flash))) kinds.insert(kind);
      }
    }
  }
  return kinds;
}

// cuBLASLt picks another kernel for each case of a product, so all of those are tried, and so are those of our fused
// attention, whose loops they take different ways through. For other ops the first two will do. cuDNN takes a second to
// compile each case, so it gets only those for which it has kernels of their own: a sliding window, wide heads, and
// only some of the queries.
std::vector<KernelCase> cases_of(const Target& target, const KernelKind& kind, std::span<const KernelCase> all) {
  constexpr size_t kFew = 2;
  std::vector<KernelCase> cases;
  std::map<bool, size_t> taken;  // by alignment
  for (const KernelCase& test : all) {
    if (kind_of(target, test.call) != kind) continue;
    const auto is_named = [&](std::string_view name) { return test.name.find(name) != std::string::npos; };
    const bool has_own_kernel =
        kind.is_product() || (kind.path == AttentionPath::flash && test.aligned) ||
        (kind.path == AttentionPath::cudnn &&
         (is_named("/causal_window/") || is_named("/full_wide_heads/") || is_named("_some_queries/")));
    if (has_own_kernel || taken[test.aligned]++ < kFew) cases.push_back(test);
  }
  // Some ops have cases in fp32 alone.
  if (cases.empty() && kind.is_bf16)
    return cases_of(target, {kind.op, false, kind.is_attention, kind.path, kind.is_batched}, all);
  return cases;
}

// Falls back to the next slower way of running that kind of kernel. Returns false if there is none.
bool slow_down(KernelWays& ways, const KernelKind& kind) {
  if (is_cudnn(kind.path) && !ways.avoids_cudnn) return ways.avoids_cudnn = true;
  if (kind.path != AttentionPath::tiled && !ways.avoids_flash) return ways.avoids_flash = true;
  if (!kind.is_product() && !kind.is_attention) return false;
  ProductWay& way = kind.is_product() ? ways.products : ways.tile_products;
  if (way == ProductWay::own) return false;
  way = way == ProductWay::library ? ProductWay::plain_library : ProductWay::own;
  return true;
}

KernelWays slowest(std::span<const KernelWays> all) {
  KernelWays ways;
  for (const KernelWays& each : all) {
    ways = {std::max(ways.products, each.products), ways.avoids_cudnn || each.avoids_cudnn,
            ways.avoids_flash || each.avoids_flash, std::max(ways.tile_products, each.tile_products)};
  }
  return ways;
}

std::string describe(const KernelWays& ways) {
  constexpr std::array kWays{"", "run without cuBLASLt's epilogues or split sums, which is slower",
                             "run on a plain kernel of ours, which is very much slower"};
  std::vector<std::string> parts;
  const auto add = [&](const char* products, ProductWay way) {
    if (way != ProductWay::library) parts.push_back(fmt::format("{} {}", products, kWays.at(static_cast<size_t>(way))));
  };
  add("products", ways.products);
  if (ways.avoids_cudnn) parts.emplace_back("attention runs without cuDNN");
  if (ways.avoids_flash) parts.emplace_back("the attention that cuDNN does not run is tiled, which is slower");
  add("the products of tiled attention", ways.tile_products);
  return fmt::format("{}", fmt::join(parts, "; "));
}

// One GPU's checks, and the file of those that it has passed. A failure is not kept, so the next run tries again.
class GpuCheck {
 public:
  GpuCheck(const Target& target, const World& world) : target_(target), world_(world) {
    const GpuSurvey survey = survey_gpus();
    const GpuInfo& gpu = survey.gpus.at(gpu_index_for(world.host_rank(), static_cast<int>(survey.gpus.size())));
    gpu_name_ = fmt::format("{} ({})", gpu.name, gpu.uuid);
    const Path binary = "/proc/self/exe";
    const std::string identity =
        fmt::format("{} {} {} {} {} {} {}", gpu.uuid, survey.driver_version, survey.cublas.version,
                    survey.cudnn.version, target.deterministic, std::filesystem::file_size(binary),
                    std::filesystem::last_write_time(binary).time_since_epoch().count());
    file_ = user_cache_folder() / "redco" / "checked-gpus" / digest_text(hash_bytes(identity));
    try {
      passed_ = read_file(file_);
    } catch (const Error&) {
      passed_ = gpu_name_ + "\n";
    }
  }

  std::optional<std::string> find_fault(const KernelKind& kind, const KernelWays& ways) {
    const std::string line = line_of(kind, ways);
    if (passed_.find("\n" + line) != std::string::npos) return std::nullopt;
    if (!twin_) {
      twin_ = make_cuda_device(world_.host_rank(), world_.host_size(), target_.deterministic);
      cases_ = kernel_cases(kSeed);
    }
    set_kernel_ways(*twin_, ways);
    for (const KernelCase& test : cases_of(target_, kind, cases_)) {
      if (const auto fault = run(test)) return fmt::format("{} failed the first-run check ({})", gpu_name_, *fault);
    }
    passed_ += line;
    return std::nullopt;
  }

  void keep_passes() const {
    if (!twin_) return;
    try {
      make_folder(file_.parent_path());
      write_file(file_, passed_);
    } catch (const Error&) {
      // With a cache that cannot be written, every run checks.
    }
  }

 private:
  static std::string line_of(const KernelKind& kind, const KernelWays& ways) {
    std::string line = fmt::format("{} {}", kind.op, kind.is_bf16 ? "bf16" : "fp32");
    if (kind.is_product())
      line += fmt::format(" {}{}", kind.is_batched ? "batched " : "", static_cast<int>(ways.products));
    if (kind.is_attention) {
      line += fmt::format(" {} {} {} {}", static_cast<int>(kind.path), ways.avoids_cudnn, ways.avoids_flash,
                          static_cast<int>(ways.tile_products));
    }
    return line + "\n";
  }

  // A library that reports an error has failed as much as one that is wrong.
  std::optional<std::string> run(const KernelCase& test) const {
    try {
      return check_kernel(*twin_, *reference_, test);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::run_failed) throw;
      return fmt::format("{}: {}", test.name, error.what());
    }
  }

  Target target_;
  const World& world_;
  std::string gpu_name_;
  Path file_;
  std::string passed_;  // the GPU's name, and then a line for each kind and way
  std::vector<KernelCase> cases_;
  std::unique_ptr<Device> reference_ = make_reference_device();
  // The job's own device would keep the cases' plans, and warn of their odd shapes as if they were the model's.
  std::unique_ptr<Device> twin_;
};

}  // namespace

KernelReport check_kernels(Device& device) {
  const std::unique_ptr<Device> reference = make_reference_device();
  KernelReport report;
  for (const KernelCase& test : kernel_cases(kSeed)) {
    ++report.cases;
    if (const auto fault = check_kernel(device, *reference, test)) report.faults.push_back(*fault);
  }
  return report;
}

// Ways differ in their rounding and their dropout masks, so ranks that took different ones would drift apart.
void check_new_gpu(Device& gpu, std::span<const Program> programs, World& world, const Notify& notify) {
  const std::set<KernelKind> kinds = kinds_in(gpu.target(), programs);
  GpuCheck check(gpu.target(), world);
  KernelWays ways;
  std::string first_fault;
  while (true) {
    std::vector<KernelWays> wanted{ways};
    for (const KernelKind& kind : kinds) {
      const std::optional<std::string> fault = check.find_fault(kind, ways);
      if (!fault) continue;
      if (!slow_down(wanted.emplace_back(ways), kind)) {
        fail_run("{}. This job needs that op, and has no other kernel for it. Run `redco doctor`.", *fault);
      }
      if (first_fault.empty()) first_fault = *fault;
    }
    const KernelWays agreed = slowest(all_gather_values(world, slowest(wanted)));
    if (agreed == ways) break;
    ways = agreed;
  }
  check.keep_passes();
  set_kernel_ways(gpu, ways);
  if (ways == KernelWays{}) return;
  const std::vector<std::string> faults = all_gather_values(world, first_fault);
  notify(
      fmt::format("{}. So on every rank, {}.", *std::ranges::find_if_not(faults, &std::string::empty), describe(ways)));
}

}  // namespace redco
