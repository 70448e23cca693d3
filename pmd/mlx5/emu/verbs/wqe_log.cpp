#include "pmd/mlx5/emu/verbs/wqe_log.hpp"

#include "lib/base/bits.hpp"
#include "lib/base/log.hpp"
#include "pmd/mlx5/emu/verbs/wqe_reader.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/umr.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::WqeOpcode;
using rdmadev::emu::print_data;
using rdmadev::emu::print_fields;

void print_payload(std::string& text, WqeReader& reader) {
  for (size_t index = 0; reader.left() != 0; ++index) {
    const auto segment = reader.take<hw::DataSegment>();
    if ((segment.byte_count & hw::inline_segment_flag) == 0) {
      print_data(text, index, segment.byte_count, segment.lkey, segment.addr);
      continue;
    }
    const uint32_t length = segment.byte_count & hw::inline_byte_count_mask;
    print_fields(text, "inline.", {{"byte_count", length}});
    reader.skip(align_up(sizeof(hw::InlineSegment) + length, hw::wqe_unit_size) - sizeof segment);
  }
}

void print_address_vector(std::string& text, const hw::AddressVector& av) {
  print_fields(text, "av.",
               {{"qkey", av.qkey},
                {"dqp_dct", av.dqp_dct},
                {"stat_rate_sl", av.stat_rate_sl},
                {"fl_mlid", av.fl_mlid},
                {"rlid", av.rlid},
                {"tclass", av.tclass},
                {"hop_limit", av.hop_limit},
                {"grh_gid_fl", av.grh_gid_fl}});
  detail::print_bytes(text, "av.", "rmac", std::as_bytes(std::span{av.rmac}));
  detail::print_bytes(text, "av.", "rgid", std::as_bytes(std::span{av.rgid}));
}

// An inline list is left out, like a command's page list.
void print_umr(std::string& text, WqeReader& reader) {
  const auto control = reader.take<hw::UmrControlSegment>();
  print_fields(text, "umr.",
               {{"flags", control.flags},
                {"xlt_octowords", control.xlt_octowords},
                {"xlt_offset", uint64_t{control.xlt_offset_47_16} << 16 | control.xlt_offset},
                {"mkey_mask", control.mkey_mask}});
  const auto context = reader.take<std::array<std::byte, hw::Mkc::size_bytes>>();
  hw::Mkc::each_field(
      detail::FieldPrinter<hw::Mkc>{ConstView<hw::Mkc>{context.data()}, text, "mkc."});
  if ((control.flags & hw::umr_flag::inline_list) == 0) {
    print_payload(text, reader);
  }
}

void print_tag_operation(std::string& text, WqeReader& reader) {
  const auto segment = reader.take<hw::TagMatchingSegment>();
  print_fields(text, "tm.",
               {{"opcode", segment.opcode},
                {"flags", segment.flags},
                {"index", segment.index},
                {"sw_cnt", segment.sw_cnt},
                {"append_tag", segment.append_tag},
                {"append_mask", segment.append_mask}});
  print_payload(text, reader);
}

void print_request(std::string& text, hw::ServiceType service, WqeOpcode opcode,
                   WqeReader& reader) {
  if (service == hw::ServiceType::xrc) {
    print_fields(text, "xrc.", {{"xrc_srqn", reader.take<hw::XrcSegment>().xrc_srqn}});
  } else if (is_datagram(service)) {
    print_address_vector(text, reader.take<hw::AddressVector>());
  }
  if (has_remote_address(opcode)) {
    const auto remote = reader.take<hw::RemoteAddressSegment>();
    print_fields(text, "raddr.", {{"raddr", remote.raddr}, {"rkey", remote.rkey}});
  }
  if (is_atomic(opcode)) {
    const auto atomic = reader.take<hw::AtomicSegment>();
    print_fields(text, "atomic.", {{"swap_add", atomic.swap_add}, {"compare", atomic.compare}});
  }
  print_payload(text, reader);
}

}  // namespace

std::string describe_send_wqe(hw::ServiceType service, std::span<const std::byte> wqe) {
  WqeReader reader{wqe};
  const auto control = reader.take<hw::ControlSegment>();
  const std::string_view name = name_of(control.opcode());
  std::string text = name.empty() ? fmt::format("wqe {:#x}", to_underlying(control.opcode()))
                                  : fmt::format("wqe {}", name);
  print_fields(text, "",
               {{"qpn", control.qpn()},
                {"index", control.index()},
                {"opmod", control.opmod()},
                {"ds", control.units()},
                {"signature", control.signature},
                {"fm_ce_se", control.fm_ce_se},
                {"imm", control.imm}});
  if (control.opcode() == WqeOpcode::umr) {
    print_umr(text, reader);
  } else if (control.opcode() == WqeOpcode::tag_matching) {
    print_tag_operation(text, reader);
  } else if (!name.empty() && control.opcode() != WqeOpcode::nop) {
    print_request(text, service, control.opcode(), reader);
  }
  return text;
}

rdmadev::emu::Status reject_wqe(uint32_t qpn, rdmadev::emu::Status status, const char* reason) {
  log(LogLevel::debug, "emulated mlx5: a WQE of QP {:#x} fails: {}", qpn, reason);
  return status;
}

}  // namespace rdmadev::mlx5::emu
