#include "spmd/graph/planning/problem.h"

#include <algorithm>
#include <array>
#include <utility>

namespace spmd::planning {
namespace {

constexpr double kTieBreakShare = 1e-6;
// The entries that one step of elimination may visit, unless it ends a chain.
constexpr double kMaxWork = 1 << 16;

}  // namespace

double Problem::Weigh(Price price, bool heavy) const {
  if (!pricing_.least_traffic) return price.seconds();
  return price.traffic + price.latency * kTieBreakShare + price.work * (heavy ? 1 : kTieBreakShare);
}

double Problem::Reshard(const SiteLink& link, LayoutId from, LayoutId to, bool gradient) {
  Context& context = menus_.context;
  auto [price, all_reduced, moved] = context.reshards.Of(link.type, from, to);
  if (price.is_free()) return 0;
  if (gradient && (link.flags & SiteLink::kReduction) != 0 &&
      pricing_.bucketed_axes.value_or(moved) == moved && all_reduced > 0 &&
      all_reduced < context.spec.bucket_bytes) {
    price.latency *=
        static_cast<double>(all_reduced) / static_cast<double>(context.spec.bucket_bytes);
  }
  const TensorSpec& type = context.graph.types[link.type];
  const bool twice = !gradient && (link.flags & SiteLink::kRegathered) != 0 &&
                     context.layouts.Bytes(to, type) > context.layouts.Bytes(from, type);
  return Weigh(price) * link.trips * (twice ? 2 : 1);
}

// Many choices share a layout at a port, so each pair of layouts is priced once.
void Problem::AddCosts(const SiteLink& link, bool gradient, Table& table) {
  struct Side {
    Ids layouts;
    std::vector<size_t> places;  // by choice
  };
  const auto side_at = [&](End end) {
    const Menus::Offer offer = menus_.At(end);
    Side side{menus_.list(gradient ? offer.grads : offer.values)};
    for (ChoiceId choice : menus_.list(menus_.of_site[end.site])) {
      const Port port = menus_.choices[choice].ports[end.port];
      side.places.push_back(std::ranges::find(side.layouts, gradient ? port.grad : port.value) -
                            side.layouts.begin());
    }
    return side;
  };
  const Side writer = side_at(link.from);
  const Side reader = side_at(link.to);
  Table costs(writer.layouts.size() * reader.layouts.size(), -1);
  double* entry = table.data();
  for (size_t row : writer.places) {
    if (menus_.context.is_over()) return;
    for (size_t column : reader.places) {
      double& cost = costs[row * reader.layouts.size() + column];
      if (cost < 0 && *entry != kInfinite) {
        const LayoutId written = writer.layouts[row];
        const LayoutId read = reader.layouts[column];
        cost = gradient ? Reshard(link, read, written, true) : Reshard(link, written, read, false);
      }
      *entry++ += cost;
    }
  }
}

void Problem::ForbidOtherCuts(const SiteLink& link, Table& table) {
  const auto cuts_at = [&](End end) {
    std::vector<LayoutId> cuts;
    for (ChoiceId choice : menus_.list(menus_.of_site[end.site])) {
      cuts.push_back(menus_.context.layouts.cuts(menus_.choices[choice].ports[end.port].value));
    }
    return cuts;
  };
  const std::vector<LayoutId> taken = cuts_at(link.to);
  double* entry = table.data();
  for (LayoutId given : cuts_at(link.from)) {
    const bool can = std::ranges::contains(taken, given);
    for (LayoutId cuts : taken) *entry++ = can && cuts != given ? kInfinite : 0;
  }
}

Problem::Problem(Menus& menus, Pricing pricing) : menus_(menus), pricing_(pricing) {
  const Sites& sites = menus.sites;
  std::vector<int32_t> sizes;
  absl::flat_hash_map<std::pair<ListId, double>, const Table*> own_tables;
  for (int32_t site = 0; site < sites.sites.size(); ++site) {
    const Ids& menu = menus.list(menus.of_site[site]);
    sizes.push_back(static_cast<int32_t>(menu.size()));
    own_.push_back(
        Remembered(own_tables, {menus.of_site[site], sites.trips(site)}, [&]() -> const Table* {
          Table& table = tables_.emplace_back();
          for (ChoiceId choice : menu)
            table.push_back(
                Weigh(menus.choices[choice].price, (sites.task(site).flags & Task::kIsHeavy) != 0) *
                sites.trips(site));
          return &table;
        }));
  }

  std::vector<Coupling> couplings;
  couplings.reserve(sites.links.size());
  absl::flat_hash_map<std::pair<std::array<int32_t, 5>, double>, const Table*> link_tables;
  for (const SiteLink& link : sites.links) {
    const std::array<int32_t, 5> key = {menus.of_site[link.from.site], link.from.port,
                                        menus.of_site[link.to.site], link.to.port, link.flags};
    const Table* table = Remembered(link_tables, {key, link.trips}, [&]() -> const Table* {
      Table& costs =
          tables_.emplace_back(static_cast<size_t>(sizes[link.from.site]) * sizes[link.to.site]);
      if (pricing.merges_chains && (link.flags & SiteLink::kChain) != 0)
        ForbidOtherCuts(link, costs);
      if ((link.flags & SiteLink::kValue) != 0) AddCosts(link, false, costs);
      if ((link.flags & SiteLink::kGradient) != 0) AddCosts(link, true, costs);
      return std::ranges::count(costs, 0) == std::ssize(costs) ? nullptr : &costs;
    });
    if (table != nullptr) couplings.push_back({link.from.site, link.to.site, table});
  }
  eliminator_.emplace(std::move(sizes), couplings, kMaxWork);
  eliminator_->is_over = menus.context.is_over;
}

}  // namespace spmd::planning
