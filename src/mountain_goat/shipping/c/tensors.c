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

static size_t bytes_of(Element element) {
    return element == BOOL || element == UINT8 ? 1 : element == FLOAT32 ? 4 : 8;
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
