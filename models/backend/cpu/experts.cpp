// The router, and the passes that take tokens to their experts and back.
#include <algorithm>
#include <array>

#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/softmax.hpp"

namespace gpuaccept::models::cpu {
namespace {

/// Routes in the host's memory.
struct BoundRoutes : RoutingShape {
  BoundRoutes(const Routes& routes, const Context& context)
      : RoutingShape(routes.shape),
        expert_of_choice(context.integers(routes.experts)),
        weight_of_choice(context.floats(routes.weights)),
        row_of_choice(context.integers(routes.rows)),
        choice_of_row(context.integers(routes.choices)) {}

  std::int32_t* expert_of_choice;
  float* weight_of_choice;
  std::int32_t *row_of_choice, *choice_of_row;
};

void choose_experts(const BoundRoutes& routes, Index token, const float* logits) {
  std::array<Candidate, most_experts> candidates;
  for (int expert = 0; expert < routes.experts; ++expert) candidates[expert] = Candidate::of(logits[expert], expert);
  std::partial_sort(candidates.begin(), candidates.begin() + routes.top_k, candidates.begin() + routes.experts,
                    [](const Candidate& one, const Candidate& other) { return one.beats(other); });
  const Index first = token * routes.top_k;
  for (Index k = 0; k < routes.top_k; ++k) {
    routes.expert_of_choice[first + k] = candidates[k].expert;
    routes.weight_of_choice[first + k] = candidates[k].logit;
  }
  softmax_in_place(routes.weight_of_choice + first, routes.top_k);
}

void assign_rows(const BoundRoutes& routes, float* dropped) {
  std::array<Index, most_experts> loads{};
  std::fill_n(routes.choice_of_row, routes.rows(), unrouted);
  for (std::int32_t choice = 0; choice < routes.choices(); ++choice) {
    const std::int32_t expert = routes.expert_of_choice[choice];
    const Index place = loads[expert]++;
    const auto row = static_cast<std::int32_t>(place < routes.capacity ? routes.row_of(expert, place) : unrouted);
    routes.row_of_choice[choice] = row;
    if (row != unrouted) routes.choice_of_row[row] = choice;
  }
  for (Index expert = 0; dropped != nullptr && expert < routes.experts; ++expert)
    dropped[expert] += static_cast<float>(std::max<Index>(loads[expert] - routes.capacity, 0));
}

}  // namespace

Kernel prepare(const Route& op, const Context& context) {
  return [routes = BoundRoutes(op.routes, context), logits = context.floats(op.logits),
          dropped = context.floats(op.dropped)](void*) {
    for_each_row(routes.tokens,
                 [&](Index token) { choose_experts(routes, token, logits + token * routes.logit_stride()); });
    assign_rows(routes, dropped);
  };
}

Kernel prepare(const RouteBackward& op, const Context& context) {
  return [routes = BoundRoutes(op.routes, context), dweights = context.floats(op.dweights),
          dlogits = context.floats(op.dlogits)](void*) {
    for_each_row(routes.tokens, [&](Index token) {
      const Index first = token * routes.top_k;
      std::array<float, most_choices> of_choices{};
      for (Index k = 0; k < routes.top_k; ++k) {
        if (const Index row = routes.row_of_choice[first + k]; row != unrouted) of_choices[k] = dweights[row];
      }
      softmax_row_backward(routes.weight_of_choice + first, of_choices.data(), of_choices.data(), routes.top_k,
                           routes.top_k);
      float* own = dlogits + token * routes.logit_stride();
      std::fill_n(own, routes.logit_stride(), 0.0F);
      for (Index k = 0; k < routes.top_k; ++k) own[routes.expert_of_choice[first + k]] = of_choices[k];
    });
  };
}

Kernel prepare(const Permute& op, const Context& context) {
  return [routes = BoundRoutes(op.routes, context), width = op.width, x = context.floats(op.x),
          y = context.floats(op.y)](void*) {
    for_each_row(routes.rows(), [&](Index row) {
      const Index choice = routes.choice_of_row[row];
      if (choice == unrouted) {
        std::fill_n(y + row * width, width, 0.0F);
      } else {
        std::copy_n(x + choice / routes.top_k * width, width, y + row * width);
      }
    });
  };
}

Kernel prepare(const Combine& op, const Context& context) {
  return [routes = BoundRoutes(op.routes, context), width = op.width, weighted = op.weighted, x = context.floats(op.x),
          addend = OptionalRows(context.floats(op.addend), op.width), y = context.floats(op.y)](void*) {
    for_each_row(routes.tokens, [&](Index token) {
      float* sum = y + token * width;
      std::copy_n(addend.at(token), width, sum);
      for (Index choice = token * routes.top_k; choice < (token + 1) * routes.top_k; ++choice) {
        const Index row = routes.row_of_choice[choice];
        if (row == unrouted) continue;
        const float weight = weighted ? routes.weight_of_choice[choice] : 1;
#pragma omp simd
        for (Index c = 0; c < width; ++c) sum[c] += weight * x[row * width + c];
      }
    });
  };
}

Kernel prepare(const CombineBackward& op, const Context& context) {
  return [routes = BoundRoutes(op.routes, context), width = op.width, x = context.floats(op.x),
          dy = context.floats(op.dy), dx = context.floats(op.dx), dweights = context.floats(op.dweights)](void*) {
    for_each_row(routes.rows(), [&](Index row) {
      const Index choice = routes.choice_of_row[row];
      float dot = 0;
      if (choice == unrouted) {
        std::fill_n(dx + row * width, width, 0.0F);
      } else {
        const float weight = routes.weight_of_choice[choice];
        const float* incoming = dy + choice / routes.top_k * width;
#pragma omp simd reduction(+ : dot)
        for (Index c = 0; c < width; ++c) {
          dot += incoming[c] * x[row * width + c];
          dx[row * width + c] = weight * incoming[c];
        }
      }
      dweights[row] = dot;
    });
  };
}

}  // namespace gpuaccept::models::cpu
