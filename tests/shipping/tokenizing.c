/* Runs tokenizer.c alone: `tokenizing encode|decode`. Input and output are records, each a length
 * and that many bytes. The first record read holds the tables. */

#include <errno.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#include "text.c"
#pragma GCC diagnostic pop
#include "tokenizer.c"

static char *read_record(size_t *length) {
    if (fread(length, sizeof *length, 1, stdin) != 1) return NULL;
    char *bytes = malloc(*length + !*length);
    if (!bytes || fread(bytes, 1, *length, stdin) != *length) exit(1);
    return bytes;
}

static void write_record(const void *bytes, size_t length) {
    fwrite(&length, sizeof length, 1, stdout);
    if (length) fwrite(bytes, 1, length, stdout);
}

int main(int count, char **words) {
    size_t length;
    char *tables = read_record(&length);
    for (char *record; (record = read_record(&length)); free(record)) {
        Ids ids = {0};
        Text text = {0};
        if (count == 2 && !strcmp(words[1], "encode")) {
            if (!encode_plain(tables, (Bytes){record, length}, -1, &ids)) return 1;
            write_record(ids.items, ids.count * sizeof *ids.items);
        } else {
            decode_ids(tables, (const void *)record, length / sizeof *ids.items, false, &text);
            write_record(text.start, text.length);
        }
        free(ids.items);
        free(text.start);
    }
    free(tables);
}
