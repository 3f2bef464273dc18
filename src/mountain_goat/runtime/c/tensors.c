/* Tensors in memory. */

enum { MOST_AXES = 64 };

typedef struct {
    size_t rank;
    int64_t sizes[MOST_AXES];
} Shape;

typedef struct {
    void *data;
    Element element;
    Shape shape;
} Tensor;

/* The last axis of a tensor counts blocks, each of so many bytes and elements. */
static const struct {
    const char *name;
    int bytes, block;
} ELEMENTS[] = {
    [BOOL] = {"bool", 1, 1}, [UINT8] = {"uint8", 1, 1}, [INT64] = {"int", 8, 1},
    [FLOAT32] = {"f32", 4, 1}, [FLOAT64] = {"f64", 8, 1}, [F16] = {"f16", 2, 1},
    [BF16] = {"bf16", 2, 1}, [Q8_0] = {"q8_0", 34, 32}, [Q4_0] = {"q4_0", 18, 32},
    [Q4_1] = {"q4_1", 20, 32}, [Q5_0] = {"q5_0", 22, 32}, [Q5_1] = {"q5_1", 24, 32},
    [Q4_K] = {"q4_k", 144, 256}, [Q5_K] = {"q5_k", 176, 256}, [Q6_K] = {"q6_k", 210, 256},
    [Q2_K] = {"q2_k", 84, 256}, [Q3_K] = {"q3_k", 110, 256}, [IQ4_NL] = {"iq4_nl", 18, 32},
    [IQ4_XS] = {"iq4_xs", 136, 256}, [MXFP4] = {"mxfp4", 17, 32},
};

static size_t bytes_of(Element element) { return (size_t)ELEMENTS[element].bytes; }

static Shape shape_in_elements(const Tensor *tensor) {
    Shape shape = tensor->shape;
    if (shape.rank) shape.sizes[shape.rank - 1] *= ELEMENTS[tensor->element].block;
    return shape;
}

/* The number of elements in the axes from `axis` on. */
static int64_t elements_from(const Shape *shape, size_t axis) {
    uint64_t count = 1;
    for (; axis < shape->rank; axis++) count *= (uint64_t)shape->sizes[axis];
    return (int64_t)count;
}

static size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)elements_from(&tensor->shape, 0) * bytes_of(tensor->element);
}

static int64_t resolve(const int64_t *frame, int64_t word) {
    return frame[word & ((1 << SLOT_BITS) - 1)] + (word >> SLOT_BITS);
}

static Tensor tensor_at(const int64_t *frame, const Operand *operand) {
    Tensor tensor = {(void *)(intptr_t)resolve(frame, operand->address), operand->element, {0}};
    for (; tensor.shape.rank < operand->shape.count; tensor.shape.rank++) {
        int64_t size = resolve(frame, operand->shape.items[tensor.shape.rank]);
        tensor.shape.sizes[tensor.shape.rank] = size < 0 ? 0 : size;
    }
    return tensor;
}

static void store_real(const Tensor *tensor, int64_t index, double value) {
    if (tensor->element == FLOAT32)
        ((float *)tensor->data)[index] = (float)value;
    else
        ((double *)tensor->data)[index] = value;
}

static void store_whole(const Tensor *tensor, int64_t index, int64_t value) {
    switch (tensor->element) {
    case BOOL: ((bool *)tensor->data)[index] = value; break;
    case UINT8: ((uint8_t *)tensor->data)[index] = (uint8_t)value; break;
    case INT64: ((int64_t *)tensor->data)[index] = value; break;
    case FLOAT32: ((float *)tensor->data)[index] = (float)value; break;
    case FLOAT64: ((double *)tensor->data)[index] = (double)value; break;
    default: break;
    }
}

static void add_sizes(Text *text, const Shape *shape, const char *joint) {
    for (size_t axis = 0; axis < shape->rank; axis++)
        say(text, "$s$d", axis ? joint : "", shape->sizes[axis]);
}

static void add_shape(Text *text, const Shape *shape) {
    add_sizes(text, shape, "x");
    if (!shape->rank) add(text, "scalar");
}
