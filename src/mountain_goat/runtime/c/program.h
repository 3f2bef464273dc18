/* How generated C describes a program to the runtime. `descriptions.py` writes these tables.
 *
 * Frames, slots and words are explained in `abi/step_table.py`, from which `abi.h` is made. */

#ifndef MG_PROGRAM_H
#define MG_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIST(Item) struct { size_t count; const Item *items; }

/* From F16 on, these are the narrow formats of `formats.py`. */
typedef enum {
    BOOL, INT64, FLOAT32, FLOAT64, UINT8,
    F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Q2_K, Q3_K, IQ4_NL, IQ4_XS,
    MXFP4
} Element;

/* A string with a length, which may hold a NUL. */
typedef struct {
    const char *start;
    size_t length;
} Bytes;

typedef LIST(int64_t) Words;

typedef struct {
    int64_t address;
    Element element;
    Words shape;
    bool on_device;
} Operand;

/* An interpolation's format, as in `<+08.3f`. An absent part is 0, or for the precision -1. */
typedef struct {
    char align, sign;
    bool zeros;
    int width, precision;
    char style;
} Format;

typedef struct {
    enum {
        LITERAL,
        SETTING, /* The value of a string param. */
        RAW,     /* Ints, as the bytes that they are. */
        DECODED, /* Ids, as the text of their tokens. */
        TOKEN,   /* A special token, whose id is the index. Only in a text to encode. */
        FIGURE,  /* A tensor on one line. */
        BOOK,    /* A tensor as the book prints it. */
        JSON,
    } kind;
    Bytes literal;
    size_t index; /* Of an operand or an option. */
    Format format;
    bool escaped; /* Whether it stands inside a JSON string. */
    const char *tokenizer;
} Piece;

typedef LIST(Piece) Template;

/* `Pieces` of `text/chat_pieces.py`. */
enum { START, BEFORE_SYSTEM, AFTER_SYSTEM, BEFORE_ANSWER, AFTER_ANSWER, PROMPT, FRAMES };
enum { SYSTEM, QUESTION, ANSWER, REASONED_ANSWER, ROLES };
typedef struct {
    Template frames[FRAMES];
    bool trims[ROLES][2], takes_system;
    Bytes end;
    const char *skips;
    LIST(Bytes) commands[2];
} ChatPieces;

typedef struct {
    const char *name;
    size_t operand;
} Named;

typedef struct {
    /* The classes of `abi/requests.py`. */
    enum {
        PRINT, CHECK, SAVE, LOAD, READ_BYTES, TEXT_BYTES, READ_PARAM, EXISTS, SAME_TEXT,
        PRINT_ERROR, READ_LINE, READ_INPUT, ENCODE, CLOCK, IS_TERMINAL, WRITE_FILE, COMBINE,
        INTERRUPTED, ENCODE_CHAT, IS_EMBEDDED
    } action;
    LIST(Operand) operands; /* The inputs, and then the outputs to fill. */
    size_t inputs;
    Template text;          /* What to print, the message, or the path. */
    Template other;         /* What to print as JSON, to compare with or to write. */
    LIST(Named) tensors;
    LIST(Bytes) beyond; /* Names that show a file to hold a longer tuple than is wanted. */
    size_t option;
    Bytes before, after; /* What surrounds the message of a failure. */
    const char *tokenizer;
    size_t opening, closing; /* How many tokens are put round a text. They outlast truncation. */
    const ChatPieces *chats[2]; /* Without thinking, and with. Null where there is no switch. */
    bool trims, sums;
    bool is_own; /* The path is made from `process()`, so every copy writes it. */
    bool in_table; /* It is a check in a GPU's `tabulate`. */
    int stream;
} Request;

/* A large tensor and its source line, to name if memory runs out. */
typedef struct {
    const char *place;
    Operand tensor;
} LargeTensor;

typedef struct {
    size_t symbol, slot;
} SymbolSlot;

/* These three are as in `abi/artifact.py`, but that all of a program's functions share kernels. */
typedef struct {
    const char *name, *cubin, *ptx;
    int warps, shared_bytes;
} Binary;

typedef struct {
    size_t kernel;
    int64_t programs;
    unsigned members;
    size_t start;
} GpuLaunch;

typedef LIST(GpuLaunch) Graph;

typedef struct {
    LIST(Graph) graphs;
    Words operands;
    Bytes constants;
    size_t host_bytes;
} GpuPart;

typedef struct {
    int64_t (*prepare)(int64_t *frame);
    const char *image;
    size_t slots;
    LIST(SymbolSlot) symbols;
    Words buffers; /* The slots of the arguments, and then of the results. */
    LIST(Request) requests;
    LIST(LargeTensor) largest;
    GpuPart gpu;
} Function;

typedef struct {
    bool known; /* False where the program computes it from other params. */
    int64_t whole;
    double real;
    const char *text;
} Setting;

typedef struct {
    const char *name, *short_name;
    enum { OF_INT, OF_REAL, OF_BOOL, OF_TEXT } kind;
    bool is_const;
    Setting initial;
} Option;

/* A size that is fixed before a function starts. */
typedef struct {
    enum {
        PARAM_VALUE, PARAM_GIVEN, TEXT_LENGTH, FILE_LENGTH, LINES_LENGTH, FRAMES_LENGTH,
        CHANNELS_LENGTH, RATE_LENGTH, PROCESS_LENGTH, PROCESSES_LENGTH, ARGUMENT
    } source;
    size_t option;
    Template text;
} Symbol;

typedef struct {
    const char *path;
    Bytes content;
    Words options; /* The params that its path is made of. */
    bool is_repacked; /* It is a .safetensors, whatever its path says, and may hold blocks. */
} Embedded;

/* A CPU feature's CPUID leaf, register and bit. On Arm, `word` picks AT_HWCAP or AT_HWCAP2. */
typedef struct {
    const char *name;
    unsigned leaf, word, bit;
    unsigned state; /* The registers that the operating system must save. */
} Feature;

/* See `shipping/fingerprints.py`. */
typedef struct {
    Template path;
    int64_t size, length;
    uint32_t crc;
} Fingerprint;

enum { WAS_MISSING = -1, WAS_PRESENT = -2 }; /* In place of a size. */

/* A file that the code depends on, and whose path has a param in it. */
typedef struct {
    const char *built_with;
    Fingerprint fingerprint;
} Choice;

typedef struct {
    int64_t (*run)(int64_t *frame);
    void (*stop_pool)(int64_t *pool);
    LIST(Option) options;
    LIST(Symbol) symbols;
    LIST(Embedded) files;
    LIST(Feature) features;
    LIST(Choice) choices;
    int capability; /* Of the GPU that the kernels are for, if any. */
    LIST(Binary) kernels;
} Program;

/* What only an executable has. */
typedef struct {
    const Program *program;
    const Function *main;
    const char *help, *version;
    int threads; /* 0 for all that the process may use. */
    bool saves;
    LIST(Template) inputs, outputs; /* Those that are known at start-up. */
    LIST(Fingerprint) fingerprints;
} Executable;

#endif
