#include "buffers/replay.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>

namespace fastrl {
namespace {

constexpr double kLargestWeight = 1e280;  // so that no sum of them overflows

double weight_of(double priority, double alpha) {
  if (alpha == 1) return priority;
  // Single precision is twice as fast, and ample wherever its range is.
  const bool ordinary = alpha < 1 && priority > 1e-30 && priority < 1e30;
  return ordinary ? std::pow(static_cast<float>(priority), static_cast<float>(alpha))
                  : std::pow(priority, alpha);
}

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

}  // namespace

Replay::Replay(Ring ring, Index obs_bytes, Stack stack, Goals goals, Index envs, Index n_step,
               double gamma, std::optional<double> alpha, uint64_t seed)
    : ring(ring),
      random{seed},
      open_rows(envs, -1),
      obs_bytes_(obs_bytes),
      n_step_(n_step),
      stack_(stack),
      goals_(goals),
      gamma_(gamma) {
  const auto within = [](Index x, Index most) { return x >= 0 && x <= most; };
  require(within(goals.offset, obs_bytes) && within(goals.bytes, obs_bytes - goals.offset) &&
              within(goals.at, ring.row_bytes) && within(goals.count, ring.row_bytes) &&
              (goals.count == 0 || stack.rest_bytes == 0) &&
              (goals.count == 0 ||
               goals.count * (Goals::kOutcomeBytes + goals.bytes) < ring.row_bytes - goals.at),
          "the goals don't fit a row");
  if (alpha) priorities = Priorities{SumTree(ring.capacity), *alpha};
}

Header Replay::header(int64_t id) const {
  Header header{};
  std::memcpy(&header, ring.row(id), sizeof header);
  return header;
}

void Replay::use_finals(std::byte* finals, Index slots) {
  require(slots >= final_slots_, "the finals can't shrink");
  free_.reserve(slots);  // so that freeing a slot never allocates
  for (Index slot = slots; slot-- > final_slots_;) free_.push_back(slot);
  finals_ = finals;
  final_slots_ = slots;
}

void Replay::continue_open_row(Index env, const TransitionTables& tables, Index row) {
  const int64_t id = open_rows[env];
  if (id < ring.oldest()) return;
  Header open = header(id);
  const std::byte* expected = final_of(open);
  const auto [frame, rest] = stack_;
  for (size_t k = 0; k < tables.next_obs.size(); ++k) {
    const Column& c = tables.obs_and_action[k];
    const std::byte* obs = c.table + row * c.bytes;
    const bool stacked = k == 0 && rest > 0;
    if (std::memcmp(expected + c.offset, obs, stacked ? frame : c.bytes) != 0) return;
    if (stacked && (std::memcmp(expected + obs_bytes_, obs + frame, rest) != 0 ||
                    std::memcmp(expected + obs_bytes_ + rest, obs, rest) != 0)) {
      return;
    }
  }
  free_.push_back(~open.link);
  open.link = ring.added();
  std::memcpy(ring.row(id), &open, sizeof open);
}

void Replay::pack_obs(std::span<const Column> columns, Index row, std::byte* to,
                      std::byte* rest) const {
  if (stack_.rest_bytes == 0) return pack(columns, row, to);
  const std::byte* frames = columns[0].table + row * columns[0].bytes;
  std::memcpy(to, frames, stack_.frame_bytes);
  std::memcpy(rest, frames + stack_.frame_bytes, stack_.rest_bytes);
  pack(columns.subspan(1), row, to);
}

void Replay::read_stack(int64_t id, std::byte* to) const {
  for (Index left = stack_.rest_bytes;; left -= stack_.frame_bytes) {
    std::memcpy(to, ring.row(id) + sizeof(Header), stack_.frame_bytes);
    to += stack_.frame_bytes;
    if (left == 0) return;
    const Header own = header(id);
    if (own.link < 0) {
      std::memcpy(to, final_of(own) + obs_bytes_ + stack_.rest_bytes, left);
      return;
    }
    id = own.link;
  }
}

void Replay::add(Index env, const Steps& steps, Index row) {
  require(spare_finals() > 0, "there is no room for final observations");
  continue_open_row(env, steps.tables, row);
  const int64_t id = ring.added();
  ring.advance(1);
  if (id >= ring.capacity && header(id).link < 0) free_.push_back(~header(id).link);
  const Header fresh{~free_.back(), steps.reward[row], steps.terminated[row] != 0, {}};
  free_.pop_back();
  std::memcpy(ring.row(id), &fresh, sizeof fresh);
  std::byte* rests = final_of(fresh) + obs_bytes_;
  pack_obs(steps.tables.obs_and_action, row, ring.row(id) + sizeof(Header),
           rests + stack_.rest_bytes);
  pack_obs(steps.tables.next_obs, row, final_of(fresh), rests);
  if (goals_.count > 0) ring.row(id)[goals_.at] = std::byte{0};
  open_rows[env] = steps.terminated[row] || steps.truncated[row] ? -1 : id;
  if (priorities) {
    Index leaf = ring.slot(id);
    const double weight = weight_of(priorities->largest, priorities->alpha);
    priorities->tree.set({&leaf, 1}, {&weight, 1});
  }
}

void Replay::draw(std::span<int64_t> ids, double beta, float* weights) {
  require(ring.size() > 0, "can't sample from an empty buffer");
  if (!priorities) {
    draw_early(ids, 0, weights);
    return;
  }
  const SumTree& tree = priorities->tree;
  require(tree.total() > 0, "can't sample: every priority is zero");
  std::vector<double> points(ids.size());
  std::vector<Index> leaves(ids.size());
  for (double& point : points) point = random.uniform() * tree.total();
  tree.find(points, leaves);
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = ring.id_in(leaves[i]);
    __builtin_prefetch(ring.rows + leaves[i] * ring.row_bytes);
    // (N p)^-beta over its largest value in the buffer.
    const auto ratio = static_cast<float>(tree.least() / tree.weight(leaves[i]));
    weights[i] = std::pow(ratio, static_cast<float>(beta));
  }
}

bool Replay::draw_early(std::span<int64_t> ids, Index coming, float* weights) {
  if (priorities) return false;  // each new row changes the chances of all
  const int64_t added = ring.added() + coming;
  const Index size = std::min<Index>(added, ring.capacity);
  for (int64_t& id : ids) id = added - size + random.below(size);
  std::fill_n(weights, ids.size(), 1.F);
  const auto settled = [&](int64_t id) {
    if (id >= ring.added()) return false;
    for (Index steps = 0; steps < n_step_; ++steps) {
      const int64_t link = header(id).link;
      if (link < 0) return std::ranges::find(open_rows, id) == open_rows.end();
      id = link;
    }
    return true;
  };
  if (coming == 0) return true;
  for (const int64_t id : ids) __builtin_prefetch(ring.row(std::min(id, ring.added())));
  return std::ranges::all_of(ids, settled);
}

void Replay::read(std::span<const int64_t> ids, const TransitionTables& to, float* reward,
                  float* discount) const {
  std::vector<const std::byte*> rows(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) rows[i] = ring.row(ids[i]) + sizeof(Header);
  const bool stacked = stack_.rest_bytes > 0;
  unpack(rows, std::span(to.obs_and_action).subspan(stacked));
  for (size_t i = 0; i < ids.size(); ++i) {
    Header last = header(ids[i]);
    double total = last.reward;
    double factor = gamma_;
    for (Index steps = 1; steps < n_step_ && last.link >= 0; ++steps, factor *= gamma_) {
      last = header(last.link);
      total += factor * last.reward;
    }
    reward[i] = static_cast<float>(total);
    discount[i] = last.terminated ? 0 : static_cast<float>(factor);
    rows[i] = last.link < 0 ? final_of(last) : ring.row(last.link) + sizeof(Header);
    if (!stacked) continue;
    read_stack(ids[i], to.obs_and_action[0].table + i * to.obs_and_action[0].bytes);
    std::byte* next = to.next_obs[0].table + i * to.next_obs[0].bytes;
    if (last.link >= 0) {
      read_stack(last.link, next);
    } else {
      std::memcpy(next, rows[i], stack_.frame_bytes);
      std::memcpy(next + stack_.frame_bytes, rows[i] + obs_bytes_, stack_.rest_bytes);
    }
  }
  unpack(rows, std::span(to.next_obs).subspan(stacked));
}

int64_t Replay::successor(int64_t id) const {
  for (Index steps = 0; steps < n_step_ && id >= 0; ++steps) id = header(id).link;
  return id < 0 ? -1 : id;
}

void Replay::relabel(std::span<const int64_t> ids, const TransitionTables& to, float* reward,
                     float* discount) {
  for (Index i = 0; i < std::ssize(ids) && goals_.count > 0; ++i) {
    const Index chosen = random.below(goals_.count + 1);
    const std::byte* flag = ring.row(ids[i]) + goals_.at;
    if (chosen == goals_.count || *flag == std::byte{0}) continue;
    const std::byte* outcome = flag + 1 + chosen * (Goals::kOutcomeBytes + goals_.bytes);
    std::memcpy(reward + i, outcome, sizeof(float));
    discount[i] = outcome[sizeof(float)] == std::byte{0} ? static_cast<float>(gamma_) : 0;
    for (size_t k = 0; k < to.next_obs.size(); ++k) {
      const Index at = to.next_obs[k].offset - goals_.offset;
      const Index bytes = to.next_obs[k].bytes;
      if (at < 0 || at + bytes > goals_.bytes) continue;
      for (std::byte* table : {to.obs_and_action[k].table, to.next_obs[k].table}) {
        std::memcpy(table + i * bytes, outcome + Goals::kOutcomeBytes + at, bytes);
      }
    }
  }
}

void Replay::update_priorities(std::span<const int64_t> ids, std::span<const double> given) {
  if (!priorities)
    throw std::invalid_argument("this buffer has no priorities: give priority_alpha");
  std::vector<Index> leaves;
  std::vector<double> weights;
  leaves.reserve(ids.size());
  weights.reserve(ids.size());
  double largest = priorities->largest;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= ring.added()) {
      throw std::invalid_argument("id holds " + std::to_string(ids[i]) + ", which no row has had");
    }
    const double weight = weight_of(given[i], priorities->alpha);
    if (!(given[i] >= 0 && given[i] <= kLargestWeight && weight <= kLargestWeight)) {
      throw std::invalid_argument("priority must be finite and not negative, got " +
                                  std::to_string(given[i]) + " at index " + std::to_string(i));
    }
    if (ids[i] < ring.oldest()) continue;
    leaves.push_back(ring.slot(ids[i]));
    weights.push_back(weight);
    largest = std::max(largest, given[i]);
  }
  priorities->tree.set(leaves, weights);
  priorities->largest = largest;
}

void Replay::restore(int64_t added, std::vector<int64_t> open, std::span<const double> weights) {
  require(ring.added() == 0 && added >= 0 && added <= int64_t{1} << 62 &&
              open.size() == open_rows.size(),
          "wrong counts");
  ring.advance(added);
  std::vector<bool> used(final_slots_);
  for (int64_t id = ring.oldest(); id < added; ++id) {
    const int64_t link = header(id).link;
    require(link < 0 ? ~link < final_slots_ && !used[~link] : link > id && link < added,
            "a row's link leads nowhere");
    if (link < 0) used[~link] = true;
  }
  std::erase_if(free_, [&](int64_t slot) { return used[slot]; });
  for (const int64_t id : open) {
    if (id < ring.oldest()) continue;
    require(id < added && header(id).link < 0 && used[~header(id).link], "an open row is not open");
    used[~header(id).link] = false;  // no other environment may claim it
  }
  open_rows = std::move(open);
  if (!priorities) return;
  const auto sound = [](double weight) { return weight >= 0 && weight <= kLargestWeight; };
  require(std::ssize(weights) == ring.size() && std::ranges::all_of(weights, sound) &&
              priorities->largest >= 1 && sound(weight_of(priorities->largest, priorities->alpha)),
          "the priorities are unsound");
  std::vector<Index> leaves(weights.size());
  std::iota(leaves.begin(), leaves.end(), 0);
  priorities->tree.set(leaves, weights);
}

}  // namespace fastrl
