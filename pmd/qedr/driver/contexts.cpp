#include "pmd/qedr/driver/contexts.hpp"

namespace rdmadev::qedr {
namespace {

constexpr uint32_t connections_per_page = Contexts::page_size / hw::connection_context_size;
constexpr uint32_t tasks_per_page = Contexts::page_size / hw::rdma_task_size;
constexpr uint32_t srqs_per_page = Contexts::page_size / hw::srq_context_size;
constexpr uint32_t roce_pages = connection::roce_count / connections_per_page;
static_assert(connection::roce_count % connections_per_page == 0);
constexpr uint32_t timers_per_group = 128;
constexpr uint32_t timed_connections = align_up(connection::roce_count, timers_per_group);

uint64_t line_for(const DmaBuffer& page) {
  return page.size() == 0 ? 0 : hw::ilt_line_valid | to_underlying(page.iova()) / dma_page_size;
}

constexpr uint32_t task_geometry(uint32_t size) {
  using hw::TaskGeometry;
  constexpr uint32_t unit = 8;
  return hw::to_field(TaskGeometry::num_tids_in_block, Contexts::page_size / size) |
         hw::to_field(TaskGeometry::tid_block_waste, Contexts::page_size % size / unit) |
         hw::to_field(TaskGeometry::tid_size, size / unit);
}

}  // namespace

Result<DmaBuffer> Contexts::allocate_page() const {
  return registers_.device.memory().allocate_table(page_size, "the card's contexts");
}

// The clients follow one another as in Linux's qed_cxt_cfg_ilt_compute().
Result<> Contexts::lay_out(const Board& board) {
  constexpr uint32_t most_tasks = (128U << 10) - 1;
  constexpr uint32_t fewest_tasks = 1024;
  // Tasks, which are regions, take most of the lines. So they give way if the share is small.
  for (uint32_t tasks = most_tasks;; tasks /= 2) {
    queue_manager_ = {connection::count, tasks};
    uint32_t line = board.ilt_lines.first;
    for (const auto& [client, pages] :
         {std::pair{&connections_, divide_up(connection::count, connections_per_page)},
          {&tasks_, divide_up(tasks, tasks_per_page)},
          {&queues_, divide_up(queue_manager_.bytes(), page_size)},
          {&timers_, divide_up(timed_connections * sizeof(uint32_t), page_size)},
          {&srqs_, divide_up(first_srq + srq_count, srqs_per_page)}}) {
      client->first = line;
      client->pages.resize(pages);
      line = client->end();
    }
    if (line - board.ilt_lines.first <= board.ilt_lines.count) {
      break;
    }
    if (tasks < fewest_tasks) {
      return fail(ENODEV, "the function needs {} lines of the ILT, and has {}",
                  line - board.ilt_lines.first, board.ilt_lines.count);
    }
  }
  for (const std::span<DmaBuffer> pages : {std::span{connections_.pages}.subspan(roce_pages),
                                           std::span{queues_.pages}, std::span{timers_.pages}}) {
    for (DmaBuffer& page : pages) {
      page = RDMADEV_TRY(allocate_page());
    }
  }
  return {};
}

std::span<std::byte> Contexts::context_of(uint32_t connection) const {
  return {connections_.pages[connection / connections_per_page].data() +
              size_t{connection % connections_per_page} * hw::connection_context_size,
          hw::connection_context_size};
}

// As Linux's qed_cdu_init_common().
void Contexts::describe_engine(RuntimeValues& values) {
  using hw::ConnectionGeometry;
  constexpr uint32_t size = hw::connection_context_size;
  values.set(slot::cdu_cid_addr_params,
             hw::to_field(ConnectionGeometry::context_size, size) |
                 hw::to_field(ConnectionGeometry::block_waste, page_size % size) |
                 hw::to_field(ConnectionGeometry::ncib, connections_per_page));
  values.set(slot::cdu_segment0_params, task_geometry(hw::storage_task_size));
  values.set(slot::cdu_segment1_params, task_geometry(hw::rdma_task_size));
}

void Contexts::describe(const Client& client, uint32_t first_slot, uint32_t size_slot,
                        RuntimeValues& values) {
  values.set(first_slot, client.first);
  values.set(first_slot + 1, client.end() - 1);
  values.set(size_slot, log2_floor(page_size / dma_page_size));
  for (uint32_t line = client.first; line < client.end(); ++line) {
    values.set_wide(slot::pswrq2_ilt_memory + 2 * line,
                    line_for(client.pages[line - client.first]));
  }
}

// RoCE's connections have timers, and its tasks none. The virtual functions' entries come first.
// See Linux's qed_tm_init_pf().
void Contexts::describe_timers(const Board& board, RuntimeValues& values) {
  constexpr uint32_t task_segments = 4;
  constexpr unsigned first_task_timer_shift = 30;
  values.set_wide(slot::tm_config_conn_mem + 2 * (hw::max_vfs + board.pf), timed_connections);
  for (uint32_t segment = 0; segment < task_segments; ++segment) {
    values.set_wide(
        slot::tm_config_task_mem + 2 * (hw::max_vfs + board.pf * task_segments + segment),
        uint64_t{timed_connections} << first_task_timer_shift);
  }
  values.set(slot::tm_pf_enable_conn, 1);
  values.set(slot::tm_pf_enable_task, 0);
}

// As Linux's qed_cxt_hw_init_pf().
Result<> Contexts::describe_function(const Board& board, RuntimeValues& values) const {
  RDMADEV_TRY(queue_manager_.describe_function(board, registers_, values));

  // A doorbell's protocol follows from where each protocol's connections end.
  constexpr uint32_t connections_per_range = 16;
  constexpr std::array<uint32_t, 8> ends{0,
                                         0,
                                         connection::roce_count,
                                         connection::ethernet_receive,
                                         connection::count,
                                         connection::count,
                                         connection::count,
                                         connection::count};
  for (uint32_t protocol = 0; protocol < ends.size(); ++protocol) {
    values.set(slot::dorq_pf_max_icid_0 + protocol, ends[protocol] / connections_per_range);
    values.set(slot::dorq_vf_max_icid_0 + protocol, 0);
  }

  constexpr uint32_t rdma_tasks_from_the_first_line = 1U << 17;
  values.set(slot::cdu_pf_seg2_type_offset, rdma_tasks_from_the_first_line);
  values.set(slot::cdu_pf_fl_seg2_type_offset, rdma_tasks_from_the_first_line);

  describe(connections_, slot::pswrq2_cduc_first_ilt, slot::pswrq2_cduc_p_size, values);
  describe(tasks_, slot::pswrq2_cdut_first_ilt, slot::pswrq2_cdut_p_size, values);
  describe(queues_, slot::pswrq2_qm_first_ilt, slot::pswrq2_qm_p_size, values);
  describe(timers_, slot::pswrq2_tm_first_ilt, slot::pswrq2_tm_p_size, values);
  describe(srqs_, slot::pswrq2_tsdm_first_ilt, slot::pswrq2_tsdm_p_size, values);
  // These clients could have lines for virtual functions after their own.
  constexpr uint32_t page_kib = page_size / 1024;
  uint32_t index = 0;
  for (const Client* client : {&timers_, &tasks_, &connections_}) {
    values.set(slot::pswrq2_tm_number_of_pf_blocks + index, client->pages.size());
    values.set(slot::pswrq2_tm_vf_blocks + index, 0);
    values.set(slot::pswrq2_tm_blocks_factor + index++, log2_floor(page_kib));
  }
  describe_timers(board, values);
  return {};
}

Result<> Contexts::provide(Client& client, uint32_t page) {
  for (; client.provided <= page; ++client.provided) {
    DmaBuffer& memory = client.pages[client.provided] = RDMADEV_TRY(allocate_page());
    // Linux's qed_cxt_dynamic_ilt_alloc() sets this mask, to get around a fault of the chip.
    for (size_t task = 0; &client == &tasks_ && task < tasks_per_page; ++task) {
      View<hw::RdmaTask>{memory.data() + task * hw::rdma_task_size}.set(
          hw::RdmaTask::ref_tag_mask, hw::RdmaTask::ref_tag_mask.max());
    }
    RDMADEV_TRY(
        dma_.write(hw::reg::pswrq2_ilt_memory + (client.first + client.provided) * sizeof(uint64_t),
                   line_for(memory)));
  }
  return {};
}

// The parser would look up any QP number that a packet names, so it is told which have a page.
Result<> Contexts::provide_connection(uint32_t number) {
  const uint32_t before = connections_.provided;
  Result<> provided =
      catch_bad_alloc([&] { return provide(connections_, number / connections_per_page); });
  if (connections_.provided != before) {
    registers_.write(hw::reg::prs_roce_dest_qp_max_pf,
                     connections_.provided * connections_per_page - 1);
    registers_.write(hw::reg::prs_search_roce, 1);
  }
  return provided;
}

Result<> Contexts::provide_task(uint32_t number) {
  return provide(tasks_, number / tasks_per_page);
}

Result<> Contexts::provide_srq(uint32_t number) { return provide(srqs_, number / srqs_per_page); }

}  // namespace rdmadev::qedr
