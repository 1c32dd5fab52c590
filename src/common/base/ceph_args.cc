#include "common/base/ceph_args.h"

#include <cstdlib>

#include "common/base/text.h"

namespace horus {
namespace {

bool take(EarlyCephOptions& early, std::string_view option, const std::string& value) {
  if (option == "-c" || option == "--conf") {
    early.conf_file = value;
  } else if (option == "--id" || option == "--user" || option == "-i") {
    early.name = "client." + value;
  } else if (option == "-n" || option == "--name") {
    early.name = value;
  } else if (option == "--cluster") {
    early.cluster_name = value;
  } else {
    return false;
  }
  return true;
}

}  // namespace

EarlyCephOptions EarlyCephOptions::from_environment() {
  const char* text = std::getenv("CEPH_ARGS");
  std::vector<std::string> words;
  for (const std::string_view word : split(text == nullptr ? "" : text, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  EarlyCephOptions early;
  early.take_from(words);
  return early;
}

std::vector<std::string> EarlyCephOptions::take_from(const std::vector<std::string>& words) {
  std::vector<std::string> others;
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const bool joined = equals != std::string::npos;
    const bool has_value = joined || i + 1 < words.size();
    if (has_value && take(*this, words[i].substr(0, equals),
                          joined ? words[i].substr(equals + 1) : words[i + 1])) {
      i += joined ? 0 : 1;
    } else {
      others.push_back(words[i]);
    }
  }
  return others;
}

}  // namespace horus
