//===- Picture.cpp - A mask as an SVG -------------------------------------===//

#include "Picture.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

/// A block is one unit of the inner picture, which is stretched to its frame.
static constexpr char kPicture[] =
    R"svg(<svg xmlns="http://www.w3.org/2000/svg" width="560" height="{0}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="560" height="{0}" fill="#fff"/>
<text x="36" y="22">{1}: {2} of {3} x {4} blocks are kept</text>
<svg x="36" y="32" width="512" height="{5}" viewBox="0 0 {4} {3}" preserveAspectRatio="none" shape-rendering="crispEdges">
<rect width="{4}" height="{3}" fill="#edf2f7"/>
<path stroke="#2b6cb0" d="{6}"/>
</svg>
<text x="292" y="{7}" text-anchor="middle">blocks of keys</text>
<text transform="translate(24 {8}) rotate(-90)" text-anchor="middle">queries</text>
</svg>
)svg";

std::string sparse_attn::drawMask(StringRef mask, int64_t rows, int64_t columns,
                                  const Twine &title) {
  std::string path;
  int64_t kept = 0;
  for (int64_t row = 0; row < rows; ++row) {
    StringRef line = mask.substr(row * columns, columns);
    for (size_t end = 0, begin = 0;
         (begin = line.find_first_not_of('\0', end)) != StringRef::npos;) {
      end = std::min(line.find('\0', begin), line.size());
      kept += int64_t(end - begin);
      path += formatv("M{0} {1}.5h{2}", begin, row, end - begin);
    }
  }
  int64_t height =
      std::clamp<int64_t>(512 * rows / std::max<int64_t>(columns, 1), 64, 1024);
  return formatv(kPicture, height + 60, title.str(), kept, rows, columns,
                 height, path, height + 50, 32 + height / 2);
}
