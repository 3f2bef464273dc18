/* .wav: a header of chunks, and samples that are PCM or IEEE floats. */

enum { WAV_PCM = 1, WAV_FLOAT = 3, WAV_EXTENSIBLE = 0xFFFE, WAV_STREAMED = 0x7FFF0000 };

/* WAV pads a sample's low byte with zeros. One that is right-justified would be too quiet. */
static bool check_padding(const File *file, int64_t offset, int64_t size, int width, Text *why) {
    unsigned char block[1 << 14];
    for (int64_t count; size > 0; offset += count, size -= count) {
        count = (int64_t)sizeof block / width * width;
        if (count > size) count = size;
        if (!read_at(file, offset, block, count, why)) return false;
        for (int64_t i = 0; i < count; i += width)
            if (block[i]) return say_damaged(why, "its samples are not left-justified");
    }
    return true;
}

static bool wav_samples(const File *file, Stored *samples, int64_t *rate, Text *why) {
    unsigned char head[12], form[26] = {0};
    if (file->size < 12 || !read_at(file, 0, head, 12, why) || memcmp(head, "RIFF", 4) ||
        memcmp(head + 8, "WAVE", 4))
        return say_damaged(why, "format not recognised");
    bool is_finished = (int64_t)bits_at(head + 4, 4, false) + 8 == file->size;
    int64_t offset = 12, size = 0;
    do {
        offset += size + size % 2 + 8;
        if (!read_at(file, offset - 8, head, 8, why)) return false;
        size = (int64_t)bits_at(head + 4, 4, false);
        if (!memcmp(head, "fmt ", 4) && !read_at(file, offset, form, size < 26 ? size : 26, why))
            return false;
    } while (memcmp(head, "data", 4));
    uint64_t kind = bits_at(form + (bits_at(form, 2, false) == WAV_EXTENSIBLE ? 24 : 0), 2, false);
    int64_t channels = (int64_t)bits_at(form + 2, 2, false);
    int64_t block = (int64_t)bits_at(form + 12, 2, false);
    int width = (int)(bits_at(form + 14, 2, false) + 7) / 8;
    *rate = (int64_t)bits_at(form + 4, 4, false);
    if (!channels || !*rate) return say_damaged(why, "it has no channels, or no rate");
    bool is_padded = (kind == WAV_PCM || kind == WAV_FLOAT) && block > channels * width;
    if (is_padded) {
        if (block % channels)
            return say_damaged(why, "its block alignment does not fit its channels");
        width = (int)(block / channels);
    }
    if (kind == WAV_FLOAT ? width != 4 && width != 8 : kind != WAV_PCM || !width || width > 4)
        return say(why, "a built program reads only plain samples, and these are compressed");
    if (size > file->size - offset && size < WAV_STREAMED) return say(why, "the file is cut short");
    /* A writer that cannot go back to the header leaves a huge size there, or 0. */
    if (size > file->size - offset || (!size && !is_finished)) size = file->size - offset;
    if (is_padded && !check_padding(file, offset, size, width, why)) return false;
    *samples = (Stored){
        .name = "samples", .encoding = kind == WAV_FLOAT ? IEEE : SAMPLE, .width = width,
        .shape = {.rank = 2, .sizes = {size / (channels * width), channels}}, .offset = offset};
    return true;
}

static bool wav_catalogue(const File *file, Catalogue *catalogue, Text *why) {
    int64_t rate;
    if (!(catalogue->tensors = malloc(sizeof(Stored)))) return say_exhausted(why);
    return (catalogue->count = wav_samples(file, catalogue->tensors, &rate, why));
}
