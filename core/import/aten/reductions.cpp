// ATen's ops that reduce, scan or order a dimension, and its products.
#include <algorithm>
#include <sstream>
#include <utility>

#include "core/import/aten.h"

namespace redco::pt2 {
namespace {

// `sign` is -1 for the smallest.
Tensors extreme(Args args, int sign) {
  const Tensor x = args.self();
  if (args.has("other")) return {(sign > 0 ? maximum : minimum)(x, args.tensor("other"))};
  if (!args.has("dim")) return {amax(x * sign, all_axes(x)) * sign};
  const Tensor index = largest(detach(x) * sign, args.axis(), 1);
  return {gather(x, args.axis(), index), index};
}

Tensor extreme_index(Args args, int sign) {
  return largest(detach(args.has("dim") ? args.self() : along(args.self(), 0, 1)) * sign, args.axis(), 1);
}

Tensors in_order_of_size(Args args, bool falls, int64_t count) {
  const int axis = args.axis("dim", -1);
  const Tensor order =
      largest(detach(args.self()) * (falls ? 1 : -1), axis, count < 0 ? args.self().size(axis) : count);
  return {gather(args.self(), axis, order), order};
}

Tensor variance(Args args) {
  const Tensor x = args.self();
  const Tensor centred = x - mean(x, args.axes());
  const double correction = args.real("correction", args.flag("unbiased", true) ? 1 : 0);
  return sum(centred * centred, args.axes()) / (count_along(x, args.axes()) - correction);
}

// Each pass takes in twice as many of the elements before.
Tensor running_product(Tensor x, int axis) {
  require(!counts_rows(x.size(axis)), "redco does not have it along the batch");
  for (int64_t shift = 1; shift < x.size(axis); shift *= 2) x = x * pad(x, axis, shift, -shift, 1);
  return x;
}

Tensor total_product(Args args) {
  Tensor x = args.self();
  for (const int axis : args.axes()) x = slice(running_product(x, axis), axis, x.size(axis) - 1, 1);
  return x;
}

Tensor differences(Args args) {
  const int axis = args.axis("dim", -1);
  Tensors parts{args.self()};
  if (args.has("prepend")) parts.insert(parts.begin(), args.tensor("prepend"));
  if (args.has("append")) parts.push_back(args.tensor("append"));
  require(args.integer("n", 1) == 1, "redco has it only with n=1");
  const Tensor x = concatenate(parts, axis);
  const Tensor change = slice(x, axis, 1, x.size(axis) - 1) - slice(x, axis, 0, x.size(axis) - 1);
  return args.result().is_boolean() ? not_equal(change, 0) : change;
}

Tensor histogram(Args args) {
  const int64_t bins = args.integer("bins", 100);
  const double least = args.real("min");
  const double most = args.real("max");
  require(least < most, "redco has it only with min and max");
  const Tensor x = along(detach(args.self()), 0, 1);
  const Tensor bin = minimum(to_integer((x - least) * bins / (most - least)), bins - 1);
  return scatter_sum(less_equal(least, x) * less_equal(x, most), 0, bin, bins);
}

Tensor cosine_of(Args args) {
  const Sizes sizes = broadcast_sizes({args.tensor("x1"), args.tensor("x2")});
  const Axes axes{expand(args.tensor("x1"), sizes).axis(args.integer("dim", 1))};
  const auto unit = [&](Tensor x) {
    return x / maximum(vector_norm(expand(x, sizes), 2, axes), args.real("eps", 1e-8));
  };
  return sum(unit(args.tensor("x1")) * unit(args.tensor("x2")), axes);
}

Tensor all_distances(Args args) {
  const Tensor first = args.tensor("x1");
  const Tensor second = args.tensor("x2");
  return vector_norm(join_axes(first, first.rank() - 1, 0) - join_axes(second, second.rank() - 2, 0), args.real("p", 2),
                     {-1});
}

Tensor product_added(Args args, const char* first, const char* second) {
  const Tensor term = matmul(args.tensor(first), args.tensor(second)) * args.tensor("alpha", 1);
  return args.real("beta", 1) == 0 ? term : term + args.self() * args.tensor("beta", 1);
}

// An operand's letters, with as many for "..." as it has axes to spare. Those are ones that no equation has.
std::string spelt_out(std::string letters, int rank) {
  const size_t dots = letters.find("...");
  if (dots == std::string::npos) return letters;
  letters.erase(dots, 3);
  for (int spare = rank - static_cast<int>(letters.size()), next = 1; next <= spare; ++next)
    letters.insert(dots, 1, static_cast<char>(next));
  return letters;
}

Tensor einsum(Args args) {
  std::string equation = args.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const Tensors operands = args.tensors("tensors");
  std::vector<std::string> terms;
  std::string all;
  std::istringstream list(equation.substr(0, arrow) + ",");
  for (std::string term; terms.size() < operands.size() && std::getline(list, term, ',');)
    all += terms.emplace_back(spelt_out(term, operands[terms.size()].rank()));
  require(terms.size() == operands.size());
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  result = spelt_out(result, static_cast<int>(args.result().sizes.size()));

  if (operands.size() == 1) return product(operands[0], in_trace(args.trace, 1), {terms[0], "", result});
  Tensor x = operands[0];
  std::string letters = terms[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string later = result;
    for (size_t after = next + 1; after < terms.size(); ++after) later += terms[after];
    std::string kept;
    for (const char letter : letters + terms[next]) {
      if (later.find(letter) != std::string::npos && kept.find(letter) == std::string::npos) kept += letter;
    }
    if (next + 1 == operands.size()) kept = result;
    x = product(x, operands[next], {std::exchange(letters, kept), terms[next], kept});
  }
  return x;
}

// Each row meets the matrix of its group, and each group ends at an offset. It costs a product with every matrix.
Tensor grouped_product(Args args) {
  const Tensor x = args.self();
  const Tensor matrices = args.tensor(args.has("mat2") ? "mat2" : "weight");
  require(x.rank() == 2 && matrices.rank() == 3 && !args.has("bias"), "redco has it only for rows in groups");
  const Tensor ends = along(args.tensor("offs"), 1, 3);
  const Tensor row = along(arange(args.trace, x.size(0)), 0, 3);
  const Tensor is_member = less_equal(pad(ends, 1, 1, -1), row) * less(row, ends);
  return product(join_axes(x, 1, 0) * is_member, matrices, {"rgk", "gkn", "rn"});
}

}  // namespace

AtenOps reduction_ops() {
  return {

      {"sum", [](Args a) { return sum(a.self(), a.axes()); }},
      {"mean", [](Args a) { return mean(a.self(), a.axes()); }},
      {"prod", total_product},
      {"amax", [](Args a) { return amax(a.self(), a.axes()); }},
      {"amin", [](Args a) { return -amax(-a.self(), a.axes()); }},
      {"max", [](Args a) { return extreme(a, 1); }},
      {"min", [](Args a) { return extreme(a, -1); }},
      {"argmax", [](Args a) { return extreme_index(a, 1); }},
      {"argmin", [](Args a) { return extreme_index(a, -1); }},
      {"any", [](Args a) { return amax(not_equal(a.self(), 0), a.axes()); }},
      {"all", [](Args a) { return equal(amax(equal(a.self(), 0), a.axes()), 0); }},
      {"count_nonzero", [](Args a) { return sum(not_equal(a.self(), 0), a.axes()); }},
      {"var", variance},
      {"std", [](Args a) { return sqrt(variance(a)); }},
      {"var_mean",
       [](Args a) {
         return Tensors{variance(a), mean(a.self(), a.axes())};
       }},
      {"std_mean",
       [](Args a) {
         return Tensors{sqrt(variance(a)), mean(a.self(), a.axes())};
       }},
      {"linalg_vector_norm", [](Args a) { return vector_norm(a.self(), a.real("ord", 2), a.axes()); }},
      {"norm frobenius_norm", [](Args a) { return vector_norm(a.self(), a.real("p", 2), a.axes()); }},
      {"linalg_norm",
       [](Args a) {
         require(!a.has("ord") || a.axes().size() == 1, "redco has only Frobenius' norm of a matrix");
         return vector_norm(a.self(), a.real("ord", 2), a.axes());
       }},
      {"logsumexp", [](Args a) { return log_sum_exp(a.self(), a.axes()); }},
      {"softmax _softmax _safe_softmax special_softmax", [](Args a) { return softmax(a.self(), a.axis()); }},
      {"log_softmax _log_softmax", [](Args a) { return a.self() - log_sum_exp(a.self(), {a.axis()}); }},
      {"cosine_similarity", cosine_of},
      {"pairwise_distance",
       [](Args a) { return vector_norm(a.tensor("x1") - a.tensor("x2") + a.real("eps", 1e-6), a.real("p", 2), {-1}); }},
      {"cdist _cdist_forward", all_distances},

      {"cumsum", [](Args a) { return cumulative_sum(a.self(), a.axis()); }},
      {"cumprod", [](Args a) { return running_product(a.self(), a.axis()); }},
      {"diff", differences},
      {"topk", [](Args a) { return in_order_of_size(a, a.flag("largest", true), a.integer("k")); }},
      {"sort", [](Args a) { return in_order_of_size(a, a.flag("descending"), -1); }},
      {"argsort", [](Args a) { return in_order_of_size(a, a.flag("descending"), -1)[1]; }},
      {"histc", histogram},

      {"matmul linalg_matmul", [](Args a) { return matmul(a.self(), a.tensor("other")); }},
      {"mm bmm", [](Args a) { return matmul(a.self(), a.tensor("mat2")); }},
      {"mv", [](Args a) { return matmul(a.self(), a.tensor("vec")); }},
      {"dot", [](Args a) { return matmul(a.self(), a.tensor("tensor")); }},
      {"vdot", [](Args a) { return matmul(a.self(), a.tensor("other")); }},
      {"outer ger",
       [](Args a) {
         return product(a.self(), a.tensor("vec2"), {"a", "b", "ab"});
       }},
      {"addmm", [](Args a) { return product_added(a, "mat1", "mat2"); }},
      {"baddbmm", [](Args a) { return product_added(a, "batch1", "batch2"); }},
      {"einsum", einsum},
      {"_grouped_mm torch.ops.transformers.grouped_mm_fallback", grouped_product},

      // A module that takes a gradient within its forward pass has these.
      {"_softmax_backward_data",
       [](Args a) {
         const Tensor term = a.self() * a.tensor("output");
         return term - a.tensor("output") * sum(term, {a.axis()});
       }},
      {"_log_softmax_backward_data",
       [](Args a) { return a.self() - exp(a.tensor("output")) * sum(a.self(), {a.axis()}); }},
  };
}

}  // namespace redco::pt2
