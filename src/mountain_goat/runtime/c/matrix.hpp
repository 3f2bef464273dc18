#ifndef MG_MATRIX_DEFINED
#define MG_MATRIX_DEFINED
namespace mg {

/* Row by row. */
struct Matrix {
    std::size_t rows = 0, cols = 0;
    std::vector<double> data;

    Matrix() = default;
    Matrix(std::size_t row_count, std::size_t column_count)
        : rows(row_count), cols(column_count), data(row_count * column_count) {}
    Matrix(std::size_t row_count, std::size_t column_count, std::vector<double> values)
        : rows(row_count), cols(column_count), data(std::move(values)) {
        if (data.size() != rows * cols)
            throw std::invalid_argument("mg::Matrix: the data must have rows * cols elements");
    }
    double &operator()(std::size_t i, std::size_t j) { return data[i * cols + j]; }
    const double &operator()(std::size_t i, std::size_t j) const { return data[i * cols + j]; }
};

}

/* Not part of the interface. */
namespace mg_detail {

inline void check(mg_status status, const char *message) {
    if (status == MG_BAD_ARGUMENT || status == MG_CHECK_FAILED)
        throw std::invalid_argument(message);
    if (status != MG_OK) throw std::runtime_error(message);
}

inline void check_shape(const char *name, const mg::Matrix &given, const int64_t *extents) {
    std::size_t rows = static_cast<std::size_t>(extents[0]);
    std::size_t cols = static_cast<std::size_t>(extents[1]);
    if (given.rows != rows || given.cols != cols)
        throw std::invalid_argument(std::string(name) + " must be " + std::to_string(rows) + "x" +
                                    std::to_string(cols) + ", not " + std::to_string(given.rows) +
                                    "x" + std::to_string(given.cols));
    if (given.data.size() != rows * cols)
        throw std::invalid_argument(std::string(name) + " must have rows * cols elements");
}

inline mg::Matrix shaped(const int64_t *extents) {
    return mg::Matrix(static_cast<std::size_t>(extents[0]), static_cast<std::size_t>(extents[1]));
}

inline std::vector<float> narrowed(const mg::Matrix &matrix) {
    return std::vector<float>(matrix.data.begin(), matrix.data.end());
}

}
#endif
