"""The inner loops of the search over α and K, for `formulas.compile_function`.

`modulus` and `angle` are the two terms of the deformation index, and each row of `coefficients` is
an (α, β). The indices are never stored. Sums run in NumPy's order and in single precision, so the
search agrees with the rule that is then fitted.
"""

import numpy as np

from qcnb.arrays import FloatArray, IndexArray


def summarize_indices(
    modulus: FloatArray, angle: FloatArray, coefficients: FloatArray
) -> FloatArray:
    """Return the arrays of a `GroupSummary` as (statistic, α, vertex), from (subject, vertex)."""
    subject_count, vertex_count = modulus.shape
    summary = np.zeros((4, len(coefficients), vertex_count), np.float32)
    for row in range(len(coefficients)):
        alpha, beta = coefficients[row]
        mean, squares = summary[0, row], summary[1, row]
        minimum, maximum = summary[2, row], summary[3, row]
        for i in range(subject_count):
            for j in range(vertex_count):
                mean[j] += beta * angle[i, j] + alpha * modulus[i, j]
        for j in range(vertex_count):
            mean[j] /= np.float32(subject_count)
        for i in range(subject_count):
            for j in range(vertex_count):
                deviation = beta * angle[i, j] + alpha * modulus[i, j] - mean[j]
                low, high = minimum[j], maximum[j]
                squares[j] += deviation * deviation
                # Unlike min and max, conditional expressions compile to vector instructions.
                minimum[j] = deviation if deviation < low else low
                maximum[j] = deviation if deviation > high else high
    return summary


def compute_distances_by_k(
    modulus: FloatArray,
    angle: FloatArray,
    coefficients: FloatArray,
    centres: FloatArray,
    orders: IndexArray,
    ks: IndexArray,
    fixed_squares: FloatArray,
) -> FloatArray:
    """Return d as (α, K, subject), from (vertex, subject) terms, by one cumulative sum for each α.

    `centres` and `orders` are the controls' means and the ranked vertices, as (α, vertex).
    `fixed_squares` is each subject's part of d² that does not depend on K. `ks` is ascending.
    """
    subject_count = modulus.shape[1]
    d = np.empty((len(coefficients), len(ks), subject_count), np.float32)
    for row in range(len(coefficients)):
        alpha, beta = coefficients[row]
        squares, start = fixed_squares.astype(np.float32), 0
        for column in range(len(ks)):
            for vertex in orders[row, start : ks[column]]:
                centre = centres[row, vertex]
                for i in range(subject_count):
                    deviation = beta * angle[vertex, i] + alpha * modulus[vertex, i] - centre
                    squares[i] += deviation * deviation
            for i in range(subject_count):
                d[row, column, i] = np.sqrt(squares[i])
            start = ks[column]
    return d
