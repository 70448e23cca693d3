// Creating, connecting, showing and destroying objects.
#include <algorithm>
#include <rdmadev.hpp>

#include "apps/testpmd/session.hpp"

namespace testpmd {
namespace {

constexpr uint32_t default_depth = 64;
constexpr uint32_t any_count = UINT32_MAX;  // the library knows each device's limits

std::string state_of(const auto& /*pd_xrcd_or_cq*/) { return {}; }

std::string state_of(const Mr& mr) {
  return fmt::format("; address {:#x}, lkey {:#x}, rkey {:#x}", mr.memory->address(),
                     rdmadev_mr_lkey(mr.handle), rdmadev_mr_rkey(mr.handle));
}

std::string state_of(const Mw& mw) {
  return fmt::format("; rkey {:#x}", rdmadev_mw_rkey(mw.handle));
}

std::string state_of(const Srq& srq) {
  const rdmadev_srq_info info = app::query(rdmadev_query_srq, srq.handle);
  return fmt::format("; number {}, room for {} receives, limit {}", info.srq_num, info.max_wr,
                     info.srq_limit);
}

std::string state_of(const Qp& qp) {
  constexpr std::array states = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return fmt::format("; number {}, state {}", rdmadev_qp_num(qp.handle),
                     states.at(app::query(rdmadev_query_qp, qp.handle).qp_state));
}

void print_summary(const Object& object) {
  fmt::print("{}: on device {}{}{}\n", object.name, object.device, object.origin,
             std::visit([](const auto& body) { return state_of(body); }, object.body));
}

void show_object(Session& session, const Call& call) {
  const Object& object = session.objects.find(call[0]);
  print_summary(object);
  if (const Mr* mr = std::get_if<Mr>(&object.body)) {
    const std::span<const std::byte> bytes = mr->memory->bytes();
    fmt::print("{}", hex_dump(bytes.first(std::min<size_t>(bytes.size(), 64))));
  } else if (const Qp* qp = std::get_if<Qp>(&object.body)) {
    const rdmadev_qp_attr attr = app::query(rdmadev_query_qp, qp->handle);
    fmt::print("  room for {} sends and {} receives; next PSNs {} to send and {} to receive\n",
               attr.cap.max_send_wr, attr.cap.max_recv_wr, attr.sq_psn, attr.rq_psn);
    if (attr.dest_qp_num != 0) {
      fmt::print("  to QP {} at {}; mtu {}, timeout {}, retries {}, rnr-retries {}\n",
                 attr.dest_qp_num,
                 attr.path.dlid != 0 ? fmt::format("LID {}", attr.path.dlid)
                                     : app::gid_text(attr.path.dgid),
                 attr.path_mtu, attr.timeout, attr.retry_cnt, attr.rnr_retry);
    }
  }
}

void show_objects(Session& session, const Call& /*call*/) {
  std::ranges::for_each(session.objects.all(), print_summary);
  if (session.objects.all().empty()) {
    fmt::print("There are none. 'help create' shows how to make them.\n");
  }
}

void announce(Session& session, std::string_view kind, size_t device, std::string origin,
              decltype(Object::body) body) {
  print_summary(session.objects.add(kind, {"", device, std::move(origin), std::move(body)}));
}

void create_pd(Session& session, const Call& call) {
  announce(session, "pd", session.device_number(call[0]), "",
           Pd{rdmadev::alloc_pd(session.device(call[0]).handle()).release()});
}

void create_xrcd(Session& session, const Call& call) {
  announce(session, "xrcd", session.device_number(call[0]), "",
           Xrcd{rdmadev::alloc_xrcd(session.device(call[0]).handle()).release()});
}

void create_cq(Session& session, const Call& call) {
  const uint32_t entries = call.option("depth", 4 * default_depth, 0, any_count);
  announce(session, "cq", session.device_number(call[0]), fmt::format(", depth {}", entries),
           Cq{rdmadev::create_cq(session.device(call[0]).handle(), {.cqe = entries}).release()});
}

void create_mr(Session& session, const Call& call) {
  const Object& pd = session.objects.find(call[0]);
  const uint64_t capabilities = session.devices[pd.device].info().capabilities;
  const std::string rights = call.option("access").value_or(fmt::format(
      "read,write{}{}", (capabilities & RDMADEV_CAP_ATOMIC) != 0 ? ",atomic" : "",
      (capabilities & (RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2)) != 0 ? ",bind" : ""));
  const uint32_t access = parse_rights(rights) | RDMADEV_ACCESS_LOCAL_WRITE;
  const size_t size = call.number(1, 1, 1 << 30);
  Mr mr{.memory = std::make_unique<app::Memory>(size)};
  check(rdmadev_reg_mr(std::get<Pd>(pd.body).handle, mr.memory->bytes().data(), size, access,
                       &mr.handle));
  announce(session, "mr", pd.device,
           fmt::format(", {}, {} bytes, access {}", pd.name, size, rights), std::move(mr));
}

void create_mw(Session& session, const Call& call) {
  const Object& pd = session.objects.find(call[0]);
  Mw mw{.type = call.option("type") == "1" ? RDMADEV_MW_TYPE_1 : RDMADEV_MW_TYPE_2};
  check(rdmadev_alloc_mw(std::get<Pd>(pd.body).handle, mw.type, &mw.handle));
  announce(session, "mw", pd.device,
           fmt::format(", {}, type {}", pd.name, static_cast<int>(mw.type)), mw);
}

// The call names a PD, and then the CQ and the XRC domain that its type needs.
template <rdmadev_srq_type type>
void create_srq(Session& session, const Call& call) {
  constexpr std::array type_names = {"basic", "XRC", "tag matching"};
  Objects& objects = session.objects;
  rdmadev_srq_attr attr{.size = sizeof attr, .srq_type = type, .max_sge = 1};
  attr.max_wr = call.option("depth", default_depth, 0, any_count);
  attr.cq = type != RDMADEV_SRQT_BASIC ? objects.get<Cq>(call[1]).handle : nullptr;
  attr.xrcd = type == RDMADEV_SRQT_XRC ? objects.get<Xrcd>(call[2]).handle : nullptr;
  attr.max_tags = attr.max_ops =
      type == RDMADEV_SRQT_TM ? call.option("tags", 32, 0, any_count) : 0;
  Srq srq{};
  check(rdmadev_create_srq(objects.get<Pd>(call[0]).handle, &attr, &srq.handle));
  announce(session, "srq", objects.find(call[0]).device,
           fmt::format(", {}, {}", type_names[type], fmt::join(call.values, ", ")), srq);
}

void add_qp(Session& session, const std::string& pd_name, const rdmadev_qp_init_attr& attr,
            const std::string& origin) {
  rdmadev_pd* const pd = session.objects.get<Pd>(pd_name).handle;
  const Qp qp{rdmadev::create_qp(pd, attr).release(), static_cast<rdmadev_qp_type>(attr.qp_type),
              pd};
  rdmadev_enable_qp_counters(qp.handle);  // 'show xstats' says so if it has none
  announce(session, "qp", session.objects.find(pd_name).device, origin, qp);
}

void create_qp(Session& session, const Call& call) {
  static const std::map<std::string, rdmadev_qp_type> types = {{"rc", RDMADEV_QPT_RC},
                                                               {"uc", RDMADEV_QPT_UC},
                                                               {"ud", RDMADEV_QPT_UD},
                                                               {"xrc-send", RDMADEV_QPT_XRC_SEND}};
  const rdmadev_qp_type type = types.at(call[0]);
  const uint32_t depth = call.option("depth", default_depth, 1, any_count);
  const std::optional<std::string> srq = call.option("srq");
  rdmadev_cq* const cq = session.objects.get<Cq>(call[2]).handle;
  const bool receives = !srq && type != RDMADEV_QPT_XRC_SEND;
  const rdmadev_info& info = session.devices[session.objects.find(call[1]).device].info();
  const bool binds = type == RDMADEV_QPT_RC &&
                     (info.capabilities & (RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2)) != 0;
  add_qp(
      session, call[1],
      {.qp_type = type,
       .send_cq = cq,
       .recv_cq = type != RDMADEV_QPT_XRC_SEND ? cq : nullptr,
       .srq = srq ? session.objects.get<Srq>(*srq).handle : nullptr,
       .cap = {depth, receives ? depth : 0, 1, receives},
       .flags = RDMADEV_QP_CREATE_SIG_ALL | (binds ? uint32_t{RDMADEV_QP_CREATE_MEMORY_OPS} : 0)},
      fmt::format(", {}{}", fmt::join(call.values, ", "), srq ? ", " + *srq : ""));
}

void create_xrc_target(Session& session, const Call& call) {
  add_qp(session, call[0],
         {.qp_type = RDMADEV_QPT_XRC_RECV, .xrcd = session.objects.get<Xrcd>(call[1]).handle},
         fmt::format(", xrc-recv, {}", fmt::join(call.values, ", ")));
}

void move_qp(const Qp& qp, rdmadev_qp_state state) {
  const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = state};
  check(rdmadev_modify_qp(qp.handle, &attr, RDMADEV_QP_STATE));
}

void aim_datagrams(Qp& from, const app::QpEnd& to) {
  const rdmadev_path path = to.device.path();
  const rdmadev::Ah old{std::exchange(from.peer, nullptr)};
  check(rdmadev_create_ah(from.pd, &path, &from.peer));
  from.peer_number = rdmadev_qp_num(to.qp);
}

void connect_qps(Session& session, const Call& call) {
  Qp& one = session.objects.get<Qp>(call[0]);
  Qp& other = session.objects.get<Qp>(call[1]);
  const bool xrc = std::min(one.type, other.type) >= RDMADEV_QPT_XRC_SEND;
  if ((one.type == other.type) == xrc) {
    fail("{} and {} do not fit: connect two of one type, or xrc-send and xrc-recv", call[0],
         call[1]);
  }
  const app::QpEnd first{session.devices[session.objects.find(call[0]).device], one.handle,
                         one.type};
  const app::QpEnd second{session.devices[session.objects.find(call[1]).device], other.handle,
                          other.type};
  move_qp(one, RDMADEV_QPS_RESET);
  move_qp(other, RDMADEV_QPS_RESET);
  const uint32_t mtu =
      app::connect_ends(first, second, session.forwarding.settings().traffic.tuning);
  if (one.type == RDMADEV_QPT_UD) {
    aim_datagrams(one, second);
    aim_datagrams(other, first);
  }
  fmt::print("{} and {} are connected, with MTU {}.\n", call[0], call[1], mtu);
}

}  // namespace

uint32_t parse_rights(const std::string& list) {
  static const std::map<std::string, uint32_t> rights = {{"none", 0},
                                                         {"read", RDMADEV_ACCESS_REMOTE_READ},
                                                         {"write", RDMADEV_ACCESS_REMOTE_WRITE},
                                                         {"atomic", RDMADEV_ACCESS_REMOTE_ATOMIC},
                                                         {"bind", RDMADEV_ACCESS_MW_BIND}};
  uint32_t access = 0;
  for (const std::string& name : split_at(list, ',')) {
    const auto right = rights.find(name);
    if (right == rights.end()) {
      fail("{:?} is not one of read, write, atomic, bind and none", name);
    }
    access |= right->second;
  }
  return access;
}

std::span<const Command> object_commands() {
  static const Command commands[] = {
      {"create pd DEV", "A protection domain", create_pd},
      {"create mr PD BYTES [access RIGHTS]", "A region; rights: read,write,atomic,bind", create_mr},
      {"create mw PD [type 1|2]", "A memory window", create_mw},
      {"create cq DEV [depth N]", "A completion queue", create_cq},
      {"create xrcd DEV", "An XRC domain", create_xrcd},
      {"create srq PD [depth N]", "A shared receive queue", create_srq<RDMADEV_SRQT_BASIC>},
      {"create srq xrc PD CQ XRCD [depth N]", "One that XRC senders name",
       create_srq<RDMADEV_SRQT_XRC>},
      {"create xrq PD CQ [depth N] [tags N]", "One that matches tags; named as an SRQ",
       create_srq<RDMADEV_SRQT_TM>},
      {"create qp rc|uc|ud|xrc-send PD CQ [srq SRQ] [depth N]", "A queue pair", create_qp},
      {"create qp xrc-recv PD XRCD", "The receiving end of XRC", create_xrc_target},
      {"connect QP QP", "Reset two QPs, and join them", connect_qps},
      {"set state QP reset|error", "Reset a QP, or flush it",
       [](Session& session, const Call& call) {
         move_qp(session.objects.get<Qp>(call[0]),
                 call[1] == "reset" ? RDMADEV_QPS_RESET : RDMADEV_QPS_ERR);
       }},
      {"set limit SRQ N", "Ask for an event below so many receives",
       [](Session& session, const Call& call) {
         check(rdmadev_modify_srq(session.objects.get<Srq>(call[0]).handle,
                                  call.number(1, 0, any_count)));
       }},
      {"show objects", "All that has been created", show_objects},
      {"show OBJECT", "The state of one, as in: show qp0", show_object},
      {"destroy OBJECT", "Destroy one that nothing uses",
       [](Session& session, const Call& call) { session.objects.destroy(call[0]); }},
  };
  return commands;
}

}  // namespace testpmd
