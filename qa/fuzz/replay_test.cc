// Replays the corpus without libFuzzer. A file whose name starts with "good" must be accepted, and
// one that starts with "bad" must not. The others once broke something, and need only be survived.
// The keys among them were made for this and open nothing.

#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "common/base/file.h"
#include "common/base/range.h"
#include "fuzz/targets.h"

namespace horus::fuzz {
namespace {

void run_neighbours(const Target& target, ByteView seed) {
  std::mt19937_64 random(seed.size());
  for (int i = 0; i < 100 && !seed.empty(); ++i) {
    Bytes changed(seed.begin(), seed.end());
    changed[random() % changed.size()] = seed[random() % seed.size()] + random() % 2;
    if (i % 4 == 0) changed.resize(random() % changed.size());
    target.run(changed);
  }
}

TEST(Corpus, EachInputGetsItsVerdict) {
  for (const Target& target : targets()) {
    int good = 0;
    for (const auto& file :
         std::filesystem::directory_iterator("fuzz/corpus/" + std::string(target.name))) {
      const SecretBytes input = *read_file(file.path(), kMiB);
      const std::string name = file.path().filename();
      const bool accepted = target.run(input.expose());
      EXPECT_FALSE(name.starts_with(accepted ? "bad" : "good")) << file.path();
      good += accepted ? 1 : 0;
      run_neighbours(target, input.expose());
    }
    EXPECT_GT(good, 0) << target.name;
  }
}

}  // namespace
}  // namespace horus::fuzz
