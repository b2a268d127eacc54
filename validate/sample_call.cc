#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/rules/infer.h"
#include "spmd/rules/resize.h"
#include "spmd/validate/reference.h"
#include "spmd/validate/sample.h"

namespace spmd {
namespace {

// Changes a query at random, with no regard to whether its op accepts the result.
class Mutator {
 public:
  Mutator(Query& query, const Mesh& mesh, Random& random)
      : query_(query), mesh_(mesh), random_(random) {}

  void ChangeAnything() {
    constexpr void (Mutator::* kChanges[])() = {
        &Mutator::AddDimension, &Mutator::AddDimension, &Mutator::DropDimension,
        &Mutator::Broadcast,    &Mutator::DropOperand,  &Mutator::RepeatOperand,
        &Mutator::ChangeDTypes, &Mutator::ChangeDTypes, &Mutator::ChangeSizes,
        &Mutator::ChangeAttr,   &Mutator::ChangeAttr,   &Mutator::ChangeAttr};
    (this->*random_.Pick(kChanges))();
  }

  void ChangeSizes() {
    const absl::StatusOr<std::vector<FreeSize>> sizes = FreeSizes(query_);
    if (!sizes.ok()) return;
    std::vector<int64_t> values;
    for (const FreeSize& size : *sizes) values.push_back(random_.OneIn(3) ? size.value : NewSize());
    if (absl::StatusOr<Query> resized = Resized(query_, values); resized.ok()) {
      query_ = *std::move(resized);
    }
  }

 private:
  int64_t NewSize() {
    if (random_.OneIn(100)) return 0;
    if (mesh_.rank() == 0 || random_.OneIn(2)) return random_.Between(1, 9);
    return random_.Pick(mesh_.shape()) * random_.Between(1, 4);
  }

  DType NewDType() {
    return static_cast<DType>(
        random_.Between(random_.OneIn(2) ? 0 : static_cast<int>(DType::kFloat16), kDTypeCount - 1));
  }

  // All inputs, or one, or any subset.
  std::vector<TensorSpec*> SomeInputs() {
    std::vector<TensorSpec*> inputs;
    for (std::optional<TensorSpec>& input : query_.inputs) {
      if (input) inputs.push_back(&*input);
    }
    if (inputs.empty() || random_.OneIn(2)) return inputs;
    if (random_.OneIn(2)) return {random_.Pick(inputs)};
    std::erase_if(inputs, [&](const TensorSpec*) { return random_.OneIn(2); });
    return inputs;
  }

  void AddDimension() {
    const int64_t size = NewSize();
    const int64_t at = random_.OneIn(2) ? 0 : random_.Below(4);
    for (TensorSpec* input : SomeInputs()) {
      input->shape.insert(input->shape.begin() + std::min<int64_t>(at, input->rank()), size);
    }
  }

  void DropDimension() {
    const int64_t at = random_.OneIn(2) ? 0 : random_.Below(4);
    for (TensorSpec* input : SomeInputs()) {
      if (at < input->rank()) input->shape.erase(input->shape.begin() + at);
    }
  }

  void Broadcast() {
    for (TensorSpec* input : SomeInputs()) {
      if (input->rank() > 0) random_.Pick(input->shape) = 1;
    }
  }

  void DropOperand() {
    if (query_.inputs.empty()) return;
    random_.Pick(query_.inputs).reset();
    while (!query_.inputs.empty() && !query_.inputs.back()) query_.inputs.pop_back();
  }

  void RepeatOperand() {
    if (query_.inputs.empty()) return;
    std::optional<TensorSpec> copy = random_.Pick(query_.inputs);
    if (copy) query_.inputs.push_back(std::move(copy));
  }

  // Inputs of one dtype mostly have to change together.
  void ChangeDTypes() {
    const std::vector<TensorSpec*> inputs = SomeInputs();
    if (inputs.empty()) return;
    const DType from = random_.Pick(inputs)->dtype;
    const DType to = NewDType();
    for (TensorSpec* input : inputs) {
      if (input->dtype == from) input->dtype = to;
    }
  }

  void ChangeAttr() {
    if (query_.attrs.empty()) return;
    const int64_t index = random_.Below(std::ssize(query_.attrs));
    const AttrSpec& spec = query_.op->attrs()[index];
    Attr& attr = query_.attrs[index];
    switch (spec.type) {
      case AttrSpec::kBool:
        attr = Attr::Integer(attr.integer == 0 ? 1 : 0);
        break;
      case AttrSpec::kInt:
        attr = Attr::Integer(random_.Between(-3, 4));
        break;
      case AttrSpec::kFloat:
        attr.number = NewNumber(attr.number);
        break;
      case AttrSpec::kInts:
        ChangeList(attr.list);
        break;
      case AttrSpec::kString:
        if (!spec.choices.empty()) attr.text = random_.Pick(spec.choices);
        break;
      case AttrSpec::kDType:
        attr = Attr::Integer(static_cast<int64_t>(NewDType()));
        break;
      case AttrSpec::kUnused:
        break;
    }
  }

  // A tiny number is an epsilon or a rate, and stays one.
  double NewNumber(double number) {
    constexpr double kNumbers[] = {-1.5, 0, 0.25, 0.5, 1, 2};
    return number > 0 && number < 0.1 ? 0x1p-6 : random_.Pick(kNumbers);
  }

  // A list may hold axes, a permutation or sizes.
  void ChangeList(Shape& list) {
    const int64_t at = random_.Below(std::ssize(list));
    const int64_t change = random_.Below(list.empty() ? 2 : 7);
    if (change == 0) {
      list.insert(list.begin() + at, random_.Between(-3, 4));
    } else if (change == 1) {
      list.resize(query_.inputs.empty() || !query_.inputs[0] ? 0 : query_.inputs[0]->rank());
      std::iota(list.begin(), list.end(), 0);
      random_.Shuffle(list);
    } else if (change == 2) {
      list.erase(list.begin() + at);
    } else if (change == 3) {
      list[at] = random_.Between(-3, 4);
    } else if (change == 4) {
      random_.Shuffle(list);
    } else if (change == 5 && at > 0) {
      list[at - 1] *= list[at];
      list.erase(list.begin() + at);
    } else if (const int64_t factor = random_.Between(2, 4); list[at] % factor == 0) {
      list[at] /= factor;
      list.insert(list.begin() + at + random_.Below(2), factor);
    }
  }

  Query& query_;
  const Mesh& mesh_;
  Random& random_;
};

bool Suits(const Decision& forward, Direction direction) {
  return direction != Direction::kGrad ||
         std::ranges::any_of(forward.outputs, [](const std::optional<TensorSpec>& output) {
           return output && IsFloat(output->dtype);
         });
}

absl::StatusOr<Query> PickExample(const Op& op, Direction direction, Random& random,
                                  Decision& decision) {
  std::vector<std::string> examples = op.examples();
  random.Shuffle(examples);
  for (const std::string& example : examples) {
    SPMD_ASSIGN_OR_RETURN(Query query, ParseCall(op, example, Mesh()));
    SPMD_RETURN_IF_ERROR(Infer(query, decision));
    if (Suits(decision, direction)) return query;
  }
  return Invalid("examples", examples.empty()
                                 ? "needs at least one, to start from"
                                 : R"(none has a float output; add one, or say "gradient": false)");
}

}  // namespace

absl::StatusOr<Query> SampleCall(const Op& op, Direction direction, const Mesh& mesh,
                                 Random& random) {
  constexpr double kMostElements = 1500;
  Decision decision;
  SPMD_ASSIGN_OR_RETURN(Query query, PickExample(op, direction, random, decision));
  const double most = std::max(kMostElements, HeldElements(decision));
  // Some changes are accepted only in pairs, such as a new dimension and a longer permutation.
  for (int64_t left = random.Between(1, 16); left-- > 0;) {
    Query changed = query;
    Mutator mutator(changed, mesh, random);
    if (left == 0) {
      mutator.ChangeSizes();
    } else {
      for (int64_t changes = random.Between(1, 2); changes > 0; --changes) mutator.ChangeAnything();
    }
    const bool sound = std::ranges::all_of(
        changed.inputs, [](const auto& input) { return !input || CheckShape(input->shape).ok(); });
    if (sound && Infer(changed, decision).ok() && Suits(decision, direction) &&
        HeldElements(decision) <= most) {
      query = std::move(changed);
    }
  }
  return query;
}

}  // namespace spmd
