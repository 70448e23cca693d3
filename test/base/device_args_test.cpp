#include "lib/base/device_args.hpp"

#include "test/support/result.hpp"

namespace rdmadev {
namespace {

using test::fails_with;
using test::must;

TEST(DeviceArgs, ReadsNameAndValuesDespiteBlanks) {
  auto args = must(DeviceArgs::parse(" emu_mlx5, ip=a ,port=[net_x,k=v],ip=b,seed=7\r\n"));
  EXPECT_EQ(args.name(), "emu_mlx5");
  EXPECT_EQ(args.take_all("ip"), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(must(args.take("port")), "net_x,k=v");
  EXPECT_EQ(must(args.take_number("seed", 0, 9)), 7U);
  EXPECT_EQ(must(args.take_choice("link", {"eth", "ib"})), "eth");
  EXPECT_TRUE(args.check_all_taken());
}

TEST(DeviceArgs, NamesEachMistake) {
  EXPECT_TRUE(fails_with(DeviceArgs::parse("d,port"), EINVAL, "'port' needs a value"));
  EXPECT_TRUE(fails_with(DeviceArgs::parse("d,port=[a,b"), EINVAL, "closing"));

  auto args = must(DeviceArgs::parse("d,a=1,a=2,n=10,m=1x,p=nan,link=fc,typo=1"));
  EXPECT_TRUE(fails_with(args.take("a"), EINVAL, "more than once"));
  EXPECT_TRUE(fails_with(args.take_number("n", 0, 9), EINVAL, "from 0 to 9"));
  EXPECT_TRUE(fails_with(args.take_number("m", 0, 9), EINVAL, "m=1x"));
  EXPECT_TRUE(fails_with(args.take_probability("p"), EINVAL, "probability"));
  EXPECT_TRUE(fails_with(args.take_choice("link", {"eth", "ib"}), EINVAL, "eth, ib"));
  EXPECT_TRUE(fails_with(args.check_all_taken(), EINVAL, "'typo'; this device takes: a, n"));
}

}  // namespace
}  // namespace rdmadev
