#include "text.h"

#include "check.h"

#include <string.h>

static bool starts_with(const uint8_t *bytes, const char *mark) {
    return memcmp(bytes, mark, strlen(mark)) == 0;
}

token_set text_open(const char *path) {
    file_view file = file_view_open(path);
    uint8_t start[512] = {0};
    size_t size = file.size < (int64_t)sizeof start ? (size_t)file.size : sizeof start;
    file_view_read(&file, 0, (int64_t)size, start);

    /* These would all train without complaint, to a loss that says nothing about the text. */
    if (starts_with(start, "\x1f\x8b"))
        fail("%s is gzipped; unpack it first", path);
    if (starts_with(start, "\xff\xfe") || starts_with(start, "\xfe\xff"))
        fail("%s is UTF-16 or UTF-32; convert it to UTF-8 first", path);
    if (memchr(start, 0, size))
        fail("%s has zero bytes, so it is not plain text; unpack it or convert it to UTF-8", path);

    const char *utf8_mark = "\xef\xbb\xbf";
    int64_t offset = starts_with(start, utf8_mark) ? (int64_t)strlen(utf8_mark) : 0;
    return tokens_in_file(file, (token_format){.name = "text", .width = 1}, offset);
}
