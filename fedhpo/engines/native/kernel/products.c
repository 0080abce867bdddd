/* The three matrix products of a linear layer, and the transposes between them.

   Each is out[m][n] = the sum over k of a scalar (m, k) times a vector (k, n):

     product   m        n                  k        scalar    vector
     FORWARD   output   strip              input    weight    input
     BACKWARD  input    strip              output   weight    error
     GRADIENT  output   LANES of inputs    row      error     a row's inputs

   A tile of the result stays in registers while k runs. Every sum goes in the order of k, so its
   bits do not depend on the tiles. */
#include "kernel.h"

enum Which { FORWARD, BACKWARD, GRADIENT };

#if LANES == 16 || defined(__aarch64__) /* 32 registers */
#define WIDEST 4
#define TALLEST(width) ((width) == 1 ? 10 : (width) == 2 ? 8 : 6)
#else
#define WIDEST 2
#define TALLEST(width) ((width) == 1 ? 10 : 6)
#endif

typedef struct {
    const float *scalars;
    const Floats *vectors;
    Index scalar_stride; /* between a weight's rows; for GRADIENT, between the errors' strips */
    Index vector_stride, out_stride; /* between strips; for GRADIENT, between rows */
    Index depth;
    const float *bias;
    Update out;
} Product;

INLINE void add_term(const int height, const int width, Floats sums[10][WIDEST],
                     const float *scalars, Index down, const Floats *vectors, Index across) {
    Floats row[WIDEST];
    UNROLLED for (int n = 0; n < width; n++) row[n] = vectors[n * across];
    UNROLLED for (int m = 0; m < height; m++) {
        const Floats scalar = splat(scalars[m * down]);
        UNROLLED for (int n = 0; n < width; n++) sums[m][n] += scalar * row[n];
    }
}

#define EACH_SUM                              \
    UNROLLED for (int m = 0; m < height; m++) \
    UNROLLED for (int n = 0; n < width; n++)

INLINE void tile(const enum Which which, const int height, const int width, const Product *p,
                 Index top, Index left) {
    const Index stride = p->scalar_stride, across = p->vector_stride, depth = p->depth;
    Floats sums[10][WIDEST];
    EACH_SUM sums[m][n] = splat(0);
    if (which == GRADIENT) {
        const float *strip = p->scalars + top * LANES;
        for (Index row = 0; row < depth; row += LANES, strip += stride) {
            const Floats *vectors = p->vectors + row * across + left;
            const float *end = strip + smaller(LANES, depth - row);
            for (const float *error = strip; error < end; error++, vectors += across)
                add_term(height, width, sums, error, LANES, vectors, 1);
        }
    } else {
        const Index down = which == FORWARD ? stride : 1, deeper = which == FORWARD ? 1 : stride;
        const float *scalars = p->scalars + top * down;
        const Floats *vectors = p->vectors + left * across;
        _Pragma("GCC unroll 2") for (Index k = 0; k < depth; k++)
            add_term(height, width, sums, scalars + k * deeper, down, vectors + k, across);
    }

    const Index down = which == GRADIENT ? p->out_stride : 1;
    const Index right = which == GRADIENT ? 1 : p->out_stride, corner = top * down + left * right;
    if (which == FORWARD && p->bias) EACH_SUM sums[m][n] += p->bias[top + m];
    if (which == GRADIENT && p->out.offset) {
        const Floats *offset = p->out.offset + corner;
        EACH_SUM sums[m][n] += offset[m * down + n * right];
    }
    if (which != FORWARD && p->out.from) {
        const Floats *from = p->out.from + corner, keep = splat(p->out.keep);
        EACH_SUM sums[m][n] += keep * from[m * down + n * right];
    }
    Floats *to = p->out.to + corner;
    EACH_SUM to[m * down + n * right] = sums[m][n];
}

/* A function for each shape of tile, so that the compiler lays out the registers of each. */
typedef void Tile(const Product *, Index top, Index left);

#define DEFINE_TILE(which, height, width)                                                \
    static void which##_##height##_##width(const Product *p, Index top, Index left) {    \
        tile(which, height, width, p, top, left);                                        \
    }
#define NAME_TILE(which, height, width) [which][width][height] = which##_##height##_##width,
#define UP_TO_SIX(DO, which, width) \
    DO(which, 1, width) DO(which, 2, width) DO(which, 3, width) \
    DO(which, 4, width) DO(which, 5, width) DO(which, 6, width)
#if WIDEST == 4
#define WIDE_TILES(DO, which) \
    DO(which, 7, 2) DO(which, 8, 2) UP_TO_SIX(DO, which, 3) UP_TO_SIX(DO, which, 4)
#else
#define WIDE_TILES(DO, which)
#endif
#define TILES_OF(DO, which) \
    UP_TO_SIX(DO, which, 1) DO(which, 7, 1) DO(which, 8, 1) DO(which, 9, 1) DO(which, 10, 1) \
    UP_TO_SIX(DO, which, 2) WIDE_TILES(DO, which)
#define ALL_TILES(DO) TILES_OF(DO, FORWARD) TILES_OF(DO, BACKWARD) TILES_OF(DO, GRADIENT)

ALL_TILES(DEFINE_TILE)
static Tile *const TILES[3][WIDEST + 1][11] = {ALL_TILES(NAME_TILE)};

/* The last two tiles share what is left, since a low one waits for its own additions. */
static void multiply(enum Which which, const Product *p, unsigned rows, Index columns) {
    for (Index left = 0; left < columns; left += WIDEST) {
        const int width = smaller(WIDEST, columns - left);
        const unsigned tallest = TALLEST(width);
        unsigned top = 0;
        for (; rows - top > 2 * tallest; top += tallest) TILES[which][width][tallest](p, top, left);
        if (rows - top > tallest) {
            const unsigned half = (rows - top) / 2;
            TILES[which][width][half](p, top, left);
            top += half;
        }
        TILES[which][width][rows - top](p, top, left);
    }
}

void layer_outputs(const Layer *layer, Parameters own, const Floats *inputs, Floats *outputs,
                   Index strips) {
    const Product p = {own.weight, inputs, own.stride, padded(layer->inputs),
                       padded(layer->outputs), layer->inputs, own.bias, {outputs, NULL, NULL, 0}};
    multiply(FORWARD, &p, layer->outputs, strips);
}

void input_errors(const Layer *layer, Parameters own, const Floats *errors, Floats *earlier,
                  Index strips, bool adds) {
    const Update out = {earlier, adds ? earlier : NULL, NULL, 1};
    const Product p = {own.weight, errors, own.stride, padded(layer->outputs),
                       padded(layer->inputs), layer->outputs, NULL, out};
    multiply(BACKWARD, &p, layer->inputs, strips);
}

void update_layer(const Layer *layer, const Floats *errors, const Floats *rows, Index count,
                  Update out) {
    const Index across = vectors_for(layer->inputs), units = padded(layer->outputs);
    const Product p = {(const float *)errors, rows, units * LANES, across, across, count, NULL, out};
    multiply(GRADIENT, &p, layer->outputs, across);
    for (Index unit = 0; layer->has_bias && unit < units; unit += LANES) {
        Floats square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = errors[unit + i];
        for (Index strip = 1; strip < vectors_for(count); strip++)
            UNROLLED for (int i = 0; i < LANES; i++) square[i] += errors[strip * units + unit + i];
        const Index place = layer->outputs * across + unit / LANES;
        Floats sum = lane_sums(square);
        if (out.offset) sum += out.offset[place];
        out.to[place] = out.from ? sum + out.keep * out.from[place] : sum;
    }
}

INLINE void transpose_square(const Floats *from, Index from_stride, Floats *to, Index to_stride) {
    Floats square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = from[i * from_stride];
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) to[i * to_stride] = square[i];
}

void rows_to_strips(const Floats *rows, Floats *strips, Index units, Index count) {
    const Index across = vectors_for(units);
    for (Index row = 0; row < count; row += LANES)
        for (Index n = 0; n < across; n++)
            transpose_square(rows + row * across + n, across, strips + row * across + n * LANES, 1);
}

void strips_to_rows(const Floats *strips, Floats *rows, Index units, Index count) {
    const Index across = vectors_for(units);
    for (Index row = 0; row < count; row += LANES)
        for (Index n = 0; n < across; n++)
            transpose_square(strips + row * across + n * LANES, 1, rows + row * across + n, across);
}
