// What a pretrained model's tensors say that its config does not.
#pragma once

#include "core/job/model_sources.h"
#include "core/models/model.h"
#include "core/store/weight_files.h"

namespace redco {

// Looks for the tensor under each name that a model's files may use for it. Null if they lack it.
const StoredTensor* find_tensor(const Model& model, const WeightFiles& files, const std::string& name);

// Whether the config ties the head and the files hold another, which transformers then uses. A tied pair that differs,
// and that this model cannot untie, is bad input.
bool stores_untied_head(const Model& model, const WeightFiles& files);

// A tensor that none of these states reads is bad input, unless it is of another head, or can be worked out.
void refuse_unread_tensors(const Model& model, const WeightFiles& files, const std::vector<StateInfo>& states);

// A digest of samples of the weights, as a list of words. A later release may append to it, so compare only its start.
std::string digest_of_weights(const WeightFiles& files);

}  // namespace redco
