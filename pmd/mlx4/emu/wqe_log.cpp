#include "pmd/mlx4/emu/wqe_log.hpp"

#include "pmd/mlx4/emu/payload.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using hw::WqeOpcode;
using rdmadev::emu::print_fields;
using rdmadev::emu::WqeReader;

void print_key_change(std::string& text, WqeOpcode opcode, WqeReader& reader) {
  if (opcode == WqeOpcode::fmr) {
    const auto fmr = reader.take<hw::FastRegisterSegment>();
    print_fields(text, "fmr.",
                 {{"flags", fmr.flags},
                  {"mem_key", fmr.mem_key},
                  {"buf_list", fmr.buf_list},
                  {"start_addr", fmr.start_addr},
                  {"reg_len", fmr.reg_len},
                  {"offset", fmr.offset},
                  {"page_size", fmr.page_size}});
  } else if (opcode == WqeOpcode::bind_mw) {
    const auto bind = reader.take<hw::BindSegment>();
    print_fields(text, "bind.",
                 {{"flags1", bind.flags1},
                  {"flags2", bind.flags2},
                  {"new_rkey", bind.new_rkey},
                  {"lkey", bind.lkey},
                  {"addr", bind.addr},
                  {"length", bind.length}});
  } else {
    print_fields(text, "inval.", {{"mem_key", reader.take<hw::LocalInvalidateSegment>().mem_key}});
  }
}

void print_datagram(std::string& text, const hw::DatagramSegment& datagram) {
  const hw::AddressVector& av = datagram.av;
  print_fields(text, "av.",
               {{"port", av.port_pd >> hw::av_port_shift},
                {"pd", av.port_pd & hw::QpContext::pd.max()},
                {"g_slid", av.g_slid},
                {"rlid", av.dlid},
                {"gid_index", av.gid_index},
                {"stat_rate", av.stat_rate},
                {"hop_limit", av.hop_limit},
                {"sl_tclass_flowlabel", av.sl_tclass_flowlabel},
                {"remote_qpn", datagram.dqpn},
                {"qkey", datagram.qkey},
                {"vlan", datagram.vlan}});
  detail::print_bytes(text, "av.", "rgid", std::as_bytes(std::span{av.dgid}));
  detail::print_bytes(text, "av.", "rmac", std::as_bytes(std::span{datagram.mac}));
}

void print_remote(std::string& text, WqeOpcode opcode, WqeReader& reader) {
  const auto remote = reader.take<hw::RemoteAddressSegment>();
  print_fields(text, "raddr.", {{"raddr", remote.raddr}, {"rkey", remote.rkey}});
  const auto print_operands = [&](std::string_view prefix) {
    const auto atomic = reader.take<hw::AtomicSegment>();
    print_fields(text, prefix, {{"swap_add", atomic.swap_add}, {"compare", atomic.compare}});
  };
  if (opcode >= WqeOpcode::atomic_cs) {
    print_operands("atomic.");
  }
  if (opcode == WqeOpcode::masked_atomic_cs) {
    print_operands("masks.");
  }
}

}  // namespace

std::string describe_send_wqe(uint32_t qpn, hw::QpService service, std::span<const std::byte> wqe) {
  WqeReader reader{wqe};
  const auto control = reader.take<hw::ControlSegment>();
  const WqeOpcode opcode = control.opcode();
  const std::string_view name = name_of(opcode);
  std::string text =
      name.empty() ? fmt::format("wqe {:#x}", to_underlying(opcode)) : fmt::format("wqe {}", name);
  const uint32_t srq =
      service == hw::QpService::xrc ? control.srcrb_flags >> hw::control::xrc_srqn_shift : 0;
  print_fields(text, "",
               {{"qpn", qpn},
                {"fence_size", control.fence_size},
                {"xrc_srqn", srq},
                {"flags", control.srcrb_flags - (srq << hw::control::xrc_srqn_shift)},
                {"imm", control.imm}});
  if (opcode >= WqeOpcode::bind_mw) {
    print_key_change(text, opcode, reader);
    return text;
  }
  if (opcode == WqeOpcode::lso) {
    print_fields(text, "lso.", {{"mss", reader.take<hw::LsoSegment>().mss}});
    return text;
  }
  if (service == hw::QpService::ud) {
    print_datagram(text, reader.take<hw::DatagramSegment>());
  } else if (opcode == WqeOpcode::rdma_write || opcode == WqeOpcode::rdma_write_imm ||
             opcode >= WqeOpcode::rdma_read) {
    print_remote(text, opcode, reader);
  }
  size_t index = 0;
  each_payload_part(
      reader,
      [&](std::span<const std::byte> bytes) {
        print_fields(text, fmt::format("inline{}.", index++), {{"byte_count", bytes.size()}});
      },
      [&](const hw::DataSegment& data) {
        rdmadev::emu::print_data(text, index++, data.byte_count, data.lkey, data.addr);
      },
      wqe.size());
  return text;
}

}  // namespace rdmadev::mlx4::emu
