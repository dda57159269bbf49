// ATen's losses.
#include "core/import/aten.h"
#include "core/import/patterns.h"

namespace redco::pt2 {
namespace {

enum LossReduction : uint8_t { kNoReduction, kMeanLoss, kSummedLoss };

Tensor reduced_loss(Args args, Tensor losses) {
  const int64_t reduction = args.integer("reduction", kMeanLoss);
  return reduction == kNoReduction ? losses : (reduction == kMeanLoss ? mean : sum)(losses, all_axes(losses));
}

// What a loss over classes knows of each prediction. The classes are the last axis.
struct Labelled {
  Tensor scores, labels, class_weights;
  Tensor counts;   // 0 for a label that is ignored
  Tensor weights;  // in the mean
};

Tensor classes_last(Tensor x) { return move_axis(x, x.rank() > 1 ? 1 : 0, -1); }

Labelled labelled_in(Args args) {
  const Tensor scores = classes_last(args.self());
  const int64_t ignored = args.integer("ignore_index", -100);
  const Tensor labels = reshape(args.tensor("target"), with_size(scores.sizes(), scores.rank() - 1, 1));
  args.trace.index_uses.push_back({labels.id, scores.size(-1), ignored});
  const Tensor class_weights = with_rank(args.tensor("weight", 1.0), scores.rank());
  const Tensor counts = not_equal(labels, ignored);
  return {scores, labels, class_weights, counts,
          args.has("weight") ? counts * gather(class_weights, -1, labels) : to_real(counts)};
}

Tensor weighted_mean(Args args, Tensor losses, const Labelled& labelled) {
  if (args.integer("reduction", kMeanLoss) != kMeanLoss) return reduced_loss(args, losses);
  if (!args.settings.is_private || losses.size(0) % kRows != 0)
    return sum(losses, all_axes(losses)) / sum(labelled.weights, all_axes(losses));
  const auto of_rows = [](Tensor x) {
    return sum(split_axis(along(x, 0, 1), 0, {kRows, static_cast<int64_t>(product_of(x.sizes()) / kRows)}), {1});
  };
  // A row divided by its own class's weight would lose it, so the classes' mean weight stands for the batch's.
  const Tensor usual_weight = reshape(mean(labelled.class_weights, all_axes(labelled.class_weights)), {1, 1});
  return mean(of_rows(losses) / (maximum(of_rows(to_real(labelled.counts)), 1e-30) * usual_weight), {0});
}

Tensor cross_entropy_loss(Args args) {
  const double smoothing = args.real("label_smoothing");
  if (!args.tensor("target").is_integer()) {
    const Tensor logits = classes_last(args.self());
    const Tensor wanted = classes_last(args.tensor("target")) * (1 - smoothing) + smoothing / count_along(logits, {-1});
    return reduced_loss(args, sum((log_sum_exp(logits, {-1}) - logits) * wanted * args.tensor("weight", 1), {-1}));
  }
  const Labelled labelled = labelled_in(args);
  const Tensor logits = with_slices_before_head(to_real(labelled.scores));
  require(logits.size(-1) > 1, "redco does not have it for a single class");
  Tensor losses = add_step(CrossEntropy{}, labelled.labels.sizes(), {logits, labelled.labels}) * labelled.weights;
  if (smoothing > 0) {
    const Tensor even = mean((log_sum_exp(logits, {-1}) - logits) * labelled.class_weights, {-1});
    losses = losses * (1 - smoothing) + even * labelled.counts * smoothing;
  }
  return weighted_mean(args, losses, labelled);
}

Tensor likelihood_loss(Args args) {
  const Labelled labelled = labelled_in(args);
  return weighted_mean(
      args, where(labelled.counts, -gather(labelled.scores, -1, labelled.labels) * labelled.weights, 0), labelled);
}

Tensor error_in(Args args) { return args.self() - args.tensor("target"); }

Tensor smoothed_error(Args args, double width) {
  const Tensor error = abs(error_in(args));
  return width == 0 ? error : where(less(error, width), error * error / (2 * width), error - width / 2);
}

Tensor binary_loss(Args args) {
  constexpr double kLeastLog = -100;
  const auto bounded_log = [&](Tensor x) { return where(less(0, x), log(where(less(0, x), x, 1)), kLeastLog); };
  const Tensor y = args.tensor("target");
  return reduced_loss(
      args, ((y - 1) * bounded_log(1 - args.self()) - y * bounded_log(args.self())) * args.tensor("weight", 1));
}

Tensor binary_loss_of_logits(Args args) {
  const Tensor x = args.self();
  const Tensor y = args.tensor("target");
  return reduced_loss(
      args, ((1 - y) * softplus(x) + y * args.tensor("pos_weight", 1) * softplus(-x)) * args.tensor("weight", 1));
}

Tensor divergence(Args args) {
  const Tensor y = args.tensor("target");
  return reduced_loss(args, args.flag("log_target") ? exp(y) * (y - args.self()) : x_log_y(y, y) - y * args.self());
}

Tensor hinge(Tensor x) { return where(less(x, 0), 0, x); }

Tensor triplet_loss(Args args) {
  const auto distance = [&](const char* from, const char* to) {
    return vector_norm(args.tensor(from) - args.tensor(to) + args.real("eps", 1e-6), args.real("p", 2), {-1});
  };
  const Tensor apart = args.flag("swap") ? minimum(distance("anchor", "negative"), distance("positive", "negative"))
                                         : distance("anchor", "negative");
  return reduced_loss(args, hinge(args.real("margin", 1) + distance("anchor", "positive") - apart));
}

Tensor cosine_loss(Args args) {
  const auto inner = [&](const char* a, const char* b) { return sum(args.tensor(a) * args.tensor(b), {-1}); };
  const Tensor y = args.tensor("target");
  const Tensor cosine = reshape(
      inner("input1", "input2") / sqrt((inner("input1", "input1") + 1e-12) * (inner("input2", "input2") + 1e-12)),
      y.sizes());
  return reduced_loss(args, equal(y, 1) * (1 - cosine) + equal(y, -1) * hinge(cosine - args.real("margin")));
}

Tensor squared_error_slope(Args args) {
  const Tensor slope = 2 * error_in(args) * args.tensor("grad_output");
  return args.integer("reduction") == kMeanLoss ? slope / count_along(slope, all_axes(slope)) : slope;
}

}  // namespace

AtenOps loss_ops() {
  return {

      {"cross_entropy_loss", cross_entropy_loss},
      {"nll_loss nll_loss_nd nll_loss_forward", likelihood_loss},
      {"mse_loss", [](Args a) { return reduced_loss(a, error_in(a) * error_in(a)); }},
      {"l1_loss", [](Args a) { return reduced_loss(a, smoothed_error(a, 0)); }},
      {"smooth_l1_loss", [](Args a) { return reduced_loss(a, smoothed_error(a, a.real("beta", 1))); }},
      {"huber_loss",
       [](Args a) { return reduced_loss(a, smoothed_error(a, a.real("delta", 1)) * a.real("delta", 1)); }},
      {"binary_cross_entropy", binary_loss},
      {"binary_cross_entropy_with_logits", binary_loss_of_logits},
      {"soft_margin_loss", [](Args a) { return reduced_loss(a, softplus(-a.self() * a.tensor("target"))); }},
      {"kl_div", divergence},
      {"margin_ranking_loss",
       [](Args a) {
         return reduced_loss(a,
                             hinge(a.real("margin") - a.tensor("target") * (a.tensor("input1") - a.tensor("input2"))));
       }},
      {"triplet_margin_loss", triplet_loss},
      {"cosine_embedding_loss", cosine_loss},
      {"mse_loss_backward", squared_error_slope},
  };
}

}  // namespace redco::pt2
