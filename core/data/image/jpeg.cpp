// JPEG through libjpeg. As in Pillow's conversion to RGB, colour profiles are ignored.
#include "core/data/image/failure.h"
#include "core/data/image/picture.h"

// These need <cstdio> before them, and come in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace redco {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kInks = 4;

struct JpegReader {
  JpegReader() = default;
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&state); }

  jpeg_error_mgr errors{};
  jpeg_decompress_struct state{};
};

void raise(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> cause{};
  state->err->format_message(state, cause.data());
  static_cast<DecoderFailure*>(state->client_data)->raise(cause.data());
}

// The library only warns of a file that is cut off, and fills the rest with grey.
void raise_if_cut_off(j_common_ptr state, int /*level*/) {
  if (state->err->msg_code == JWRN_JPEG_EOF) raise(state);
}

std::string find_exif(const jpeg_decompress_struct& state) {
  constexpr std::string_view kOpening("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = state.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kOpening)) return std::string(data.substr(kOpening.size()));
  }
  return "";
}

// Files hold the inks inverted, as Adobe wrote them.
void convert_inks(const std::vector<uint8_t>& inks, uint8_t* target) {
  for (size_t pixel = 0; pixel < inks.size(); pixel += kInks) {
    const int white = inks[pixel + 3];
    for (int channel = 0; channel < Picture::kChannels; ++channel) {
      *target++ = static_cast<uint8_t>(white - ((255 - inks[pixel + channel]) * white + 127) / 255);
    }
  }
}

}  // namespace

Picture decode_jpeg(std::string_view contents, const Path& file) {
  DecoderFailure failure(file);
  JpegReader reader;
  jpeg_decompress_struct& state = reader.state;
  state.err = jpeg_std_error(&reader.errors);
  state.client_data = &failure;
  reader.errors.error_exit = raise;
  reader.errors.emit_message = raise_if_cut_off;
  failure.guard([&] {
    jpeg_create_decompress(&state);
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(contents.data()), contents.size());
    jpeg_save_markers(&state, kExifMarker, 0xffff);
    jpeg_read_header(&state, TRUE);
  });
  const std::string exif = find_exif(state);
  Picture picture(state.image_height, state.image_width, file);
  const bool has_inks = state.num_components == kInks;
  std::vector<uint8_t> inks(has_inks ? picture.width * kInks : 0);
  state.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  failure.guard([&] {
    jpeg_start_decompress(&state);
    for (int64_t row = 0; row < picture.height; ++row) {
      JSAMPROW target = has_inks ? inks.data() : picture.pixel(row, 0);
      jpeg_read_scanlines(&state, &target, 1);
      if (has_inks) convert_inks(inks, picture.pixel(row, 0));
    }
  });
  return upright(std::move(picture), exif, file);
}

}  // namespace redco
