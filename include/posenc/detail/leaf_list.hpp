// The leaves that are templates on S alone. Each line declares one in leaves.hpp, sends it to the
// active tier in impl/simd/dispatch.hpp, and puts it into posenc::compiled.
//
//   POSENC_LEAF(result, name, (parameters), (their names))

// clang-format off

// Rows of any length and alignment.

POSENC_LEAF(S, dot, (const S* a, const S* b, Index count), (a, b, count))

POSENC_LEAF(void, scale_rows, (Rows<S> rows, Index count, Index width, S factor),
            (rows, count, width, factor))

/// rows[row][column] *= factors[column]
POSENC_LEAF(void, scale_columns, (Rows<S> rows, Index count, Index width, const S* factors),
            (rows, count, width, factors))

/// Row by row, in order. A stride may be zero or negative, and the rows of `to` may overlap.
POSENC_LEAF(void, add_rows, (Rows<S> to, Rows<const S> from, Index count, Index width),
            (to, from, count, width))

/// to[column] += the sum of from[row][column]
POSENC_LEAF(void, add_column_sums, (S* to, Rows<const S> from, Index count, Index width),
            (to, from, count, width))

/// At least `least`. NaN is passed over.
POSENC_LEAF(S, largest_of, (const S* values, Index count, S least), (values, count, least))

POSENC_LEAF(bool, all_finite, (Rows<const S> rows, Index count, Index width), (rows, count, width))

/// The index of the first value that is neither zero nor of a size from `least` to below `limit`,
/// or else the count. NaN is passed over.
POSENC_LEAF(Index, first_outside, (const S* values, Index count, S least, S limit),
            (values, count, least, limit))

/// Each row's Euclidean length, or a little more where squares underflow. NaN gives infinity, so
/// that it can be compared.
POSENC_LEAF(void, bound_norms, (Rows<const S> rows, Index count, Index width, S* norms),
            (rows, count, width, norms))

/// Sets scores[row][key] to minus infinity where flags[row][key] is zero.
POSENC_LEAF(void, hide_unflagged, (Rows<S> scores, Rows<const unsigned char> flags, Index count,
            Index keys), (scores, flags, count, keys))

// Tiles in scratch memory. These may read and write up to the end of a padded row.

/// B and C have `lanes` columns.
POSENC_LEAF(void, multiply, (const Product<S>& product, Index rows, Index lanes),
            (product, rows, lanes))

/// to[column][row] = from[row][column] * *factors[column], with both counts padded.
POSENC_LEAF(void, transpose, (Rows<const S> from, Rows<S> to, Index rows, Index columns,
            Rows<const S> factors), (from, to, rows, columns, factors))

POSENC_LEAF(void, copy_band, (Rows<const S> from, Rows<S> to, const Band& band), (from, to, band))

/// Sets a band to minus infinity.
POSENC_LEAF(void, hide_band, (Rows<S> scores, const Band& band), (scores, band))

/// With `gathers`, by_pair[row][lane] += by_slot[slot][lane], where the row's place less the lane's
/// selects the slot; else the reverse.
POSENC_LEAF(void, transfer_slots, (bool gathers, Rows<S> by_pair, Rows<S> by_slot,
            const PlaceRuns& rows, const PlaceRuns& lanes, const RowMap& map),
            (gathers, by_pair, by_slot, rows, lanes, map))

/// scores[row][lane] += values[the lane's place less the row's, less `least`]. It may read a cache
/// line beyond each end of the values.
POSENC_LEAF(void, add_by_difference, (Rows<S> scores, const Places& places, const S* values,
            Position least), (scores, places, values, least))

/// scores[row][lane] += of_row[row] + of_lane[lane], where large terms may cancel.
POSENC_LEAF(void, add_by_line, (Rows<S> scores, Index rows, Index lanes, SplitNumbers<S> of_row,
            SplitNumbers<S> of_lane), (scores, rows, lanes, of_row, of_lane))

POSENC_LEAF(void, add_polyline, (Rows<S> scores, const Polyline<S>& line), (scores, line))

POSENC_LEAF(void, differentiate_polyline, (Rows<const S> d_scores, const Polyline<S>& line,
            PolylineSums<S>& sums), (d_scores, line, sums))

/// gates = 1 / (1 + e^-(slope * scores + offset))
POSENC_LEAF(void, find_gates, (const S* scores, S* gates, Index count, S slope, S offset),
            (scores, gates, count, slope, offset))

/// Fills the gates, whose offsets differ by lane, and adds what each key's count selects.
POSENC_LEAF(void, count_lanes, (Rows<S> scores, const CountLanes<S>& state, const S* offsets),
            (scores, state, offsets))

/// See differentiate_counts.
POSENC_LEAF(void, differentiate_count_lanes, (Rows<S> d_scores, const CountLanes<S>& state,
            S* d_counts, Rows<S> d_by_slot), (d_scores, state, d_counts, d_by_slot))

/// scores[row][lane] += factor * <keys[row], vector>
POSENC_LEAF(void, add_key_products, (Rows<S> scores, Index rows, Index lanes, Rows<const S> keys,
            const S* vector, Index width, S factor),
            (scores, rows, lanes, keys, vector, width, factor))

/// Adds a bias. Where that is minus infinity, so is the sum, even from a NaN.
POSENC_LEAF(void, add_or_hide, (Rows<S> scores, Rows<const S> bias, Index rows, Index lanes),
            (scores, bias, rows, lanes))

POSENC_LEAF(void, drop, (Rows<S> weights, Index rows, Index lanes, const DropPattern& pattern),
            (weights, rows, lanes, pattern))

/// Turns scores[key][lane] into weights, and takes them into the softmax of each lane.
POSENC_LEAF(void, exponentiate_lanes, (Rows<S> scores, Index keys, Index lanes,
            SoftmaxLanes<S> state), (scores, keys, lanes, state))

/// The same where these are all the keys. It also divides the weights by their sum.
POSENC_LEAF(void, softmax_lanes, (Rows<S> scores, Index keys, Index lanes, SoftmaxLanes<S> state),
            (scores, keys, lanes, state))

/// Turns each score into e^(score - maximum), and returns their sum.
POSENC_LEAF(S, exponentiate_row, (S* scores, Index keys, S maximum), (scores, keys, maximum))

/// Turns scores into weights P, and dP into P (dP - delta). A hidden pair gets zeros even if its dP
/// is NaN. Adds each lane's P to its sum. No weight exceeds e^(1/16), whatever its log-sum-exp.
POSENC_LEAF(void, differentiate_softmax, (Rows<S> scores, Rows<S> d_scores, Index keys, Index lanes,
            const S* log_sums, const S* deltas, S* sums),
            (scores, d_scores, keys, lanes, log_sums, deltas, sums))

/// score = softcap * tanh(score / softcap)
POSENC_LEAF(void, apply_softcap, (double softcap, Rows<S> scores, Index rows, Index width),
            (softcap, scores, rows, width))

/// Takes the gradients with respect to capped scores back to the products.
POSENC_LEAF(void, differentiate_softcap, (double softcap, Rows<const S> capped, Rows<S> d_scores,
            Index rows, Index width), (softcap, capped, d_scores, rows, width))

// Int8, which loops/int8.hpp describes. Decoding works in the rotated basis.

POSENC_LEAF(void, hadamard_rows, (Rows<S> rows, Index count, Index width), (rows, count, width))

/// Each row of `from` has pairs of bytes, and gives two rows: their first bytes, and their second.
POSENC_LEAF(void, split_bytes, (Rows<const Int8> from, Rows<S> to, Index count, Index pairs),
            (from, to, count, pairs))

/// Writes a rotated row, less the centre if there is one and that helps, and returns its scale.
/// That is NaN for a row that is not finite, or too large for a float.
POSENC_LEAF(std::uint16_t, write_int8, (const S* from, const float* centre, Index width, Int8Row to),
            (from, centre, width, to))

// Sinusoids.

/// Fills a block with the waves from `first` on, at a position that has a value for each axis.
/// It does not read the table's steps.
POSENC_LEAF(void, evaluate_waves, (const WaveTable<S>& table, Index first, const double* position,
            WaveBlock<S>& block), (table, first, position, block))

/// Up to a block of angles in radians, which are padded to 16.
POSENC_LEAF(void, waves_of_angles, (const double* angles, Index count, WaveBlock<S>& block),
            (angles, count, block))

POSENC_LEAF(void, rotate, (const WaveTable<S>& table, const Rotation<S>& rotation),
            (table, rotation))

POSENC_LEAF(void, rotate_given, (const GivenRotation<S>& rotation), (rotation))

// clang-format on

#undef POSENC_LEAF
