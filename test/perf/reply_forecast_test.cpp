// A post waits for a reply only in a program that is known to need that reply next.
#include "lib/compat/verbs/reply_forecast.hpp"

#include <gtest/gtest.h>

namespace {

using namespace std::chrono_literals;
using Receiver = compat::ReplyForecast::Receiver;

class Forecast : public testing::Test {
 protected:
  // A letter for each post: w if it was told to wait. A reply follows the last.
  std::string request(unsigned posts, std::chrono::microseconds reply_time = 20us,
                      Receiver without_wait = Receiver::other_thread) {
    std::string waits;
    for (unsigned post = 1; post <= posts; ++post) {
      waits += forecast.note_post(now) ? 'w' : '-';
      if (waits.back() == 'w') {
        forecast.note_wait(post == posts && reply_time < forecast.longest_wait);
      }
    }
    now += reply_time;
    forecast.note_arrival(without_wait, now);
    return waits;
  }

  compat::ReplyForecast forecast;
  compat::ReplyForecast::Time now;
};

TEST_F(Forecast, TheLastPostOfARequestWaitsFromTheThirdRequestOn) {
  EXPECT_EQ(request(3), "---");
  EXPECT_EQ(request(3), "---");
  EXPECT_EQ(request(3), "--w");
  EXPECT_EQ(request(3), "--w");
}

TEST_F(Forecast, NoneWaitsForSlowRepliesOrInAProgramThatPollsOrVaries) {
  for (unsigned round = 0; round < 10; ++round) {
    EXPECT_EQ(request(1, 1ms), "-");
  }
  for (unsigned round = 0; round < 10; ++round) {
    EXPECT_EQ(request(1, 2us, Receiver::poller), "-");
  }
  for (unsigned round = 0; round < 10; ++round) {
    EXPECT_EQ(request(1, 2us, round % 2 == 0 ? Receiver::poller : Receiver::other_thread), "-");
  }
  for (unsigned round = 0; round < 10; ++round) {
    EXPECT_EQ(request(2 + round % 2).find('w'), std::string::npos);
  }
}

TEST_F(Forecast, ALateReplyEndsTheWaitingAndOnePromptReplyRestoresIt) {
  for (unsigned round = 0; round < 10; ++round) {
    request(1);
  }
  EXPECT_EQ(request(1, 1ms), "w");
  EXPECT_EQ(request(1), "-");
  EXPECT_EQ(request(1), "w");
}

// Each wait would be answered, and would keep the program to one request at a time for ever.
TEST_F(Forecast, ItFindsOutThatTheProgramHasBegunToPipeline) {
  request(1);
  request(1);
  unsigned waits = 0;
  for (; forecast.note_post(now) && waits <= forecast.posts_between_checks; ++waits) {
    forecast.note_wait(true);
  }
  EXPECT_EQ(waits, forecast.posts_between_checks - 1);
  EXPECT_EQ(request(31), std::string(31, '-'));
  EXPECT_EQ(request(1), "-");
}

}  // namespace
