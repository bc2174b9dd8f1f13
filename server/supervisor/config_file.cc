#include "server/supervisor/config_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <iconv.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "outboard/v1/config.pb.h"
#include "proto/base/text.h"
#include "server/supervisor/values.h"

namespace outboard::supervisor {
namespace {

namespace pb = google::protobuf;

// Some editors save UTF-16, and say so in the first two bytes.
std::string FromUtf16(std::string text) {
  std::string converted(2 * text.size(), '\0');
  char *from = text.data(), *to = converted.data();
  size_t left = text.size(), room = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) return text;
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  return left == 0 ? converted.substr(0, converted.size() - room) : text;
}

std::string Plain(std::string text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = FromUtf16(text);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

struct FirstError : pb::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int at, int, absl::string_view what) override {
#else
  void AddError(int at, int, const std::string& what) override {
#endif
    if (message.empty()) message = absl::StrFormat("%d: %s", at + 1, OneLine(what, 400));
  }

  std::string message;
};

Entries EntriesOf(const pb::Message& message, const pb::TextFormat::ParseInfoTree& places,
                  const std::string& file) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  Entries entries;
  for (const pb::FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    int line = 0;
    for (int i = 0; i < (repeated ? reflection.FieldSize(message, field) : 1); ++i) {
      const int index = repeated ? i : -1;
      // The values of a list in brackets have one place between them.
      line = std::max(line, places.GetLocation(field, index).line + 1);
      Entry& entry = entries.emplace_back(Entry{.key = std::string(field->name())});
      entry.place = absl::StrFormat("%s:%d: %s", file, line, entry.key);
      if (field->type() == pb::FieldDescriptor::TYPE_MESSAGE) {
        entry.inside = EntriesOf(reflection.GetRepeatedMessage(message, field, i),
                                 *places.GetTreeForNested(field, i), file);
      } else if (field->type() == pb::FieldDescriptor::TYPE_STRING) {
        entry.value = repeated ? reflection.GetRepeatedString(message, field, i)
                               : reflection.GetString(message, field);
      } else {
        pb::TextFormat::PrintFieldValueToString(message, field, index, &entry.value);
      }
    }
  }
  return entries;
}

}  // namespace

absl::StatusOr<Entries> ReadConfigFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  FirstError error;
  pb::TextFormat::ParseInfoTree places;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&places);
  v1::Config config;
  if (parser.ParseFromString(Plain(text), &config)) return EntriesOf(config, places, OneLine(path));
  return absl::InvalidArgumentError(OneLine(path) + ":" + error.message);
}

}  // namespace outboard::supervisor
