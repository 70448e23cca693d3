// The values are those of Linux's qed_qm_common_rt_init() and qed_qm_pf_rt_init().
#include "pmd/qedr/driver/queue_manager.hpp"

namespace rdmadev::qedr {
namespace {

constexpr uint32_t classes_in_use = 4;
constexpr uint32_t loopback_class = 8;
constexpr uint32_t transmit_queues = to_underlying(PhysicalQueue::low_latency) + classes_in_use;
constexpr uint32_t internal_queues = 4;  // for work that sends nothing
constexpr uint32_t queues_per_group = 8;
constexpr uint32_t output_queues = 20;

// Credits are signed, and this is their zero.
constexpr uint32_t no_credit = 1U << 31;
constexpr uint32_t most_function_credit = 62'500'000;
constexpr uint32_t function_weight_per_percent = 0x9000;
constexpr uint32_t vport_weight = 10'800;
// A limiter gains credit every 5 us, which is so many ticks.
constexpr uint32_t limiter_period = 125;
// The credit for 100 Gbit/s and one percent, which limits nothing.
constexpr uint32_t unlimited_rate = 63'125;

// clang-format off
// An entry of qm_wfqvpmap, and what the firmware is told of a physical queue.
RDMADEV_LITTLE_LAYOUT(VportQueueMap, hw::at(0x4),
  (Bits, voq, hw::at(0x0), 5)
  (Bits, pf, hw::at(0x0, 5), 4));
RDMADEV_LITTLE_LAYOUT(QueueInfo, hw::at(0x4),
  (Bits, vp_pq_id, hw::at(0x0), 9)
  (Bits, pf, hw::at(0x1, 4), 4)
  (Bits, tc, hw::at(0x2), 4)
  (Bits, port, hw::at(0x2, 4), 2));
// clang-format on

uint32_t pages_for(uint32_t entries) {
  return divide_up((uint64_t{entries} + 1) * sizeof(uint32_t), dma_page_size);
}

uint32_t size_code(uint32_t entries) {
  constexpr uint32_t unit = 256;
  return divide_up(entries, unit) - 1;
}

uint32_t output_queue(const Board& board, uint32_t port, uint32_t traffic_class) {
  constexpr uint32_t first_loopback = 16;
  const uint32_t classes_per_port = board.ports == 4 ? 4 : 8;
  return traffic_class == loopback_class ? first_loopback + port
                                         : port * classes_per_port + traffic_class;
}

uint32_t class_of(uint32_t queue) {
  constexpr uint32_t loopback = to_underlying(PhysicalQueue::loopback);
  return queue == loopback ? loopback_class
                           : (queue < loopback ? queue : queue - loopback - 1) % classes_in_use;
}

// The ports divide the packet builder's command lines and buffer blocks, and a port's classes its
// part. The loopback gets a fixed number of lines, and 0.7 of a class's blocks.
void divide_packet_builder(const Board& board, RuntimeValues& values) {
  constexpr uint32_t all_lines = 3328;
  constexpr uint32_t loopback_lines = 150;
  constexpr uint32_t all_blocks = 1840;
  constexpr uint32_t jumbo_blocks = 38;
  constexpr uint32_t uncredited_lines = 4;
  constexpr uint32_t credits_per_line = 2;
  constexpr uint32_t no_line_credit = 1U << 15;
  // A bit for each traffic class: Linux's qed_init_qm_port_params().
  const uint32_t active = board.ports == 4 ? 0b0000'1111 : 0b1001'1111;
  const uint32_t classes = std::popcount(active);
  const uint32_t blocks = all_blocks / board.ports - jumbo_blocks;
  const uint32_t loopback_blocks = std::max(jumbo_blocks, blocks * 10 / (classes * 10 + 7) / 10);

  for (uint32_t queue = 0; queue < output_queues; ++queue) {
    values.set(slot::pbf_ycmd_qs_num_lines_voq0 + queue * slot::pbf_stride, 0);
  }
  const auto grant = [&](uint32_t queue, uint32_t lines, uint32_t guaranteed_blocks) {
    const uint32_t credit = no_line_credit | (lines - uncredited_lines) * credits_per_line;
    values.set(slot::pbf_ycmd_qs_num_lines_voq0 + queue * slot::pbf_stride, lines);
    values.set(slot::pbf_btb_guaranteed_voq0 + queue * slot::pbf_stride, guaranteed_blocks);
    values.set(slot::qm_voqcrdline + queue, credit);
    values.set(slot::qm_voqinitcrdline + queue, credit);
  };
  for (uint32_t port = 0; port < board.ports; ++port) {
    for (uint32_t traffic_class = 0; traffic_class < loopback_class; ++traffic_class) {
      if ((active >> traffic_class & 1) != 0) {
        grant(output_queue(board, port, traffic_class),
              (all_lines / board.ports - loopback_lines) / classes,
              (blocks - loopback_blocks) / classes);
      }
    }
    grant(output_queue(board, port, loopback_class), loopback_lines, loopback_blocks);
  }
}

// The function's one vport is scheduled through the first of its queues in each class.
void describe_transmit_queue(const Board& board, uint32_t index, Registers& registers,
                             RuntimeValues& values) {
  using hw::to_field;
  using Map = hw::TransmitQueueMap;
  constexpr uint32_t round_robin_group = 1;
  constexpr uint32_t functions_per_table = 8;
  const uint32_t queue = board.physical_queues.first + index;
  const uint32_t traffic_class = class_of(index);
  const uint32_t output = output_queue(board, board.port, traffic_class);
  const uint32_t leader =
      traffic_class == loopback_class ? queue : board.physical_queues.first + traffic_class;
  values.set(slot::qm_pqtx2pf_0 + queue / queues_per_group, board.pf);
  values.set(slot::qm_txpqmap + queue,
             to_field(Map::pq_valid, 1) | to_field(Map::vp_pq_id, leader) |
                 to_field(Map::voq, output) | to_field(Map::wrr_weight_group, round_robin_group));
  values.set_wide(slot::qm_ptrtbltx + 2 * queue, 0);
  values.set(slot::qm_wfqvpmap + leader,
             to_field(VportQueueMap::voq, output) | to_field(VportQueueMap::pf, board.pf));
  values.set(slot::qm_wfqvpcrd + leader, no_credit);
  values.set(slot::qm_wfqvpupperbound + leader, no_credit | vport_weight);
  values.set(slot::qm_wfqvpweight + leader, vport_weight);
  values.set((board.pf < functions_per_table ? slot::qm_wfqpfcrd : slot::qm_wfqpfcrd_msb) +
                 output * functions_per_table + board.pf % functions_per_table,
             no_credit);
  registers.write(hw::physical_queue_info(queue), to_field(QueueInfo::vp_pq_id, leader) |
                                                      to_field(QueueInfo::pf, board.pf) |
                                                      to_field(QueueInfo::tc, traffic_class) |
                                                      to_field(QueueInfo::port, board.port));
}

}  // namespace

uint16_t number_of(PhysicalQueue queue, const Board& board) {
  constexpr uint32_t first_transmit_queue = 0x200;
  return first_transmit_queue + board.physical_queues.first + to_underlying(queue);
}

uint64_t QueueManager::bytes() const {
  return (transmit_queues * pages_for(connections) +
          internal_queues * pages_for(connections + tasks)) *
         dma_page_size;
}

// Every kind of limiter and of fair queuing is on, since the other functions' drivers count on it.
void QueueManager::describe_engine(const Board& board, RuntimeValues& values) {
  constexpr uint32_t global_limiters = 256;
  constexpr uint32_t all_credits_but_the_firmwares_pause = 0x13f;
  constexpr uint32_t limiter_bypass_threshold = 10'699;
  constexpr uint32_t vport_bypass_threshold = vport_weight - 100;
  for (const auto& [index, value] :
       {std::pair{slot::qm_afulloprtnstccrdmask, all_credits_but_the_firmwares_pause},
        {slot::qm_rlpfenable, 1},
        {slot::qm_rlpfvoqenable, (1U << output_queues) - 1},
        {slot::qm_rlpfperiod, limiter_period},
        {slot::qm_rlpfperiodtimer, limiter_period},
        {slot::qm_afullqmbypthrpfrl, most_function_credit},
        {slot::qm_wfqpfenable, 1},
        {slot::qm_afullqmbypthrpfwfq, most_function_credit},
        {slot::qm_rlglblenable, 1},
        {slot::qm_rlglblperiod_0, limiter_period},
        {slot::qm_rlglblperiodtimer_0, limiter_period},
        {slot::qm_afullqmbypthrglblrl, limiter_bypass_threshold},
        {slot::qm_wfqvpenable, 1},
        {slot::qm_afullqmbypthrvpwfq, vport_bypass_threshold}}) {
    values.set(index, value);
  }
  for (uint32_t limiter = 0; limiter < global_limiters; ++limiter) {
    values.set(slot::qm_rlglblcrd + limiter, no_credit);
    values.set(slot::qm_rlglblupperbound + limiter, no_credit | unlimited_rate);
    values.set(slot::qm_rlglblincval + limiter, unlimited_rate);
  }
  divide_packet_builder(board, values);
}

Result<> QueueManager::describe_function(const Board& board, Registers& registers,
                                         RuntimeValues& values) const {
  if (board.physical_queues.count < transmit_queues ||
      board.physical_queues.first % queues_per_group != 0) {
    return fail(ENODEV,
                "the function needs {} physical queues in groups of its own, and has {} from {}",
                transmit_queues, board.physical_queues.count, board.physical_queues.first);
  }
  uint32_t page = 0;
  for (uint32_t index = 0; index < internal_queues; ++index) {
    const uint32_t queue = board.pf * queues_per_group + index;
    values.set(slot::qm_baseaddrotherpq + queue, page);
    values.set_wide(slot::qm_ptrtblother + 2 * queue, 0);
    page += pages_for(connections + tasks);
  }
  for (uint32_t index = 0; index < transmit_queues; ++index) {
    values.set(slot::qm_baseaddrtxpq + board.physical_queues.first + index, page);
    describe_transmit_queue(board, index, registers, values);
    page += pages_for(connections);
  }
  values.set(slot::qm_pqother2pf_0 + board.pf, board.pf);
  values.set(slot::qm_maxpqsize_0, size_code(connections));
  values.set(slot::qm_maxpqsize_1, 0);  // of virtual functions
  values.set(slot::qm_maxpqsize_2, size_code(connections + tasks));
  values.set(slot::qm_wfqpfupperbound + board.pf, no_credit | most_function_credit);
  values.set(slot::qm_wfqpfweight + board.pf, board.least_bandwidth * function_weight_per_percent);
  values.set(slot::qm_rlpfcrd + board.pf, no_credit);
  values.set(slot::qm_rlpfupperbound + board.pf, no_credit | most_function_credit);
  values.set(slot::qm_rlpfincval + board.pf, unlimited_rate);
  values.set(slot::xcm_con_phy_q3, number_of(PhysicalQueue::loopback, board));
  return {};
}

}  // namespace rdmadev::qedr
