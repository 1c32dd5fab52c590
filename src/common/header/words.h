#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/range.h"
#include "common/base/result.h"

// The lines and words that the header and its grants are made of.
namespace horus {

std::string encode_text(std::string_view text);
std::string decode_text(std::string_view word);

// Reads lines in a fixed order. After the first fault every call gives a harmless value, so a
// parser checks once, in `finish`. It is lenient about spelling; the parser then writes what it
// read, and compares.
class LineReader {
 public:
  explicit LineReader(std::string_view text) : rest_(text) {}

  // Moves to the next line if it starts with `keyword`.
  bool accept(std::string_view keyword);
  // The same, for a line that repeats: it is a fault if `seen` of them are already the `most`.
  bool accept(std::string_view keyword, size_t seen, size_t most);
  LineReader& expect(std::string_view keyword);

  std::string_view word();
  std::string text() { return decode_text(word()); }
  uint64_t number(uint64_t most = UINT64_MAX) { return number_in(word(), most); }
  uint64_t number_in(std::string_view word, uint64_t most);
  Bytes bytes(size_t least, size_t most) { return bytes_in(word(), least, most); }
  Bytes bytes_in(std::string_view word, size_t least, size_t most);
  Coverage coverage();
  // The items of a word that is "-" or a list with commas.
  std::vector<std::string_view> list(size_t most);

  template <size_t Size>
  void fill(std::array<uint8_t, Size>& out) {
    std::ranges::copy(bytes(Size, Size), out.begin());
  }

  // Records a fault in the current line, unless `holds`.
  void check(bool holds, std::string_view fault);
  void check(const Status& status);
  // Fails with `corrupt` on the first fault, or if lines are left.
  Status finish();

 private:
  std::string_view rest_;
  std::string_view words_;
  size_t line_number_ = 0;
  std::string fault_;
};

}  // namespace horus
