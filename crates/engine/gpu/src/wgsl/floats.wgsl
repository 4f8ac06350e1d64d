// Exact operations on floats. `T` is the type, and `U` the unsigned integer of its width.
//
// Shader compilers may regroup arithmetic and assume that it is finite. So NaN is told by its
// bits, and a result whose rounding matters passes through `opaque`.

const WIDTH_U: u32 = MANTISSA_T + EXPONENT_T + 1u;
const BIAS_T: i32 = (1i << (EXPONENT_T - 1u)) - 1i;

// The float with these bits, which the compiler knows nothing about.
fn from_bits_T(bits: U) -> T { return bitcast<T>(bits | U(hidden_zero)); }

fn opaque_T(x: T) -> T { return from_bits_T(bitcast<U>(x)); }

fn infinity_T() -> T { return from_bits_T(INFINITY_T); }

fn nan_T() -> T { return from_bits_T(NAN_T); }

fn magnitude_T(x: T) -> U { return bitcast<U>(x) & ~SIGN_T; }

fn is_nan_T(x: T) -> bool { return magnitude_T(x) > INFINITY_T; }

fn is_finite_T(x: T) -> bool { return magnitude_T(x) < INFINITY_T; }

fn is_zero_T(x: T) -> bool { return magnitude_T(x) == U(0); }

fn has_sign_T(x: T) -> bool { return bitcast<U>(x) >= SIGN_T; }

fn with_sign_T(x: T, model: T) -> T {
    return bitcast<T>(magnitude_T(x) | (bitcast<U>(model) & SIGN_T));
}

// `x` times two to the `n`, in two steps so that `n` may be twice the greatest exponent.
fn scale_T(x: T, n: i32) -> T {
    let first = bitcast<T>(U(u32((n >> 1u) + BIAS_T)) << MANTISSA_T);
    return opaque_T(x * first) * bitcast<T>(U(u32(n - (n >> 1u) + BIAS_T)) << MANTISSA_T);
}

// A finite magnitude is its significand times two to the power of its last place.
fn significand_T(x: T) -> U {
    return (magnitude_T(x) & FRACTION_T) | select(UNIT_T, U(0), magnitude_T(x) < UNIT_T);
}

fn last_place_T(x: T) -> i32 {
    return max(i32(u32(magnitude_T(x) >> MANTISSA_T)), 1) - BIAS_T - i32(MANTISSA_T);
}

// Whether `fma` rounds once, which WGSL does not promise.
fn has_fma_T() -> bool {
    let epsilon = scale_T(1.0, -i32(MANTISSA_T));
    return fma(opaque_T(1.0 + epsilon), opaque_T(1.0 - epsilon), opaque_T(-1.0)) != 0.0;
}

// The rounded sum and what it lacks. `x` is zero or the greater in magnitude.
fn exact_sum_T(x: T, y: T) -> vec2<T> {
    let sum = opaque_T(x + y);
    return vec2(sum, opaque_T(y - opaque_T(sum - x)));
}

fn upper_half_T(x: T) -> T {
    let dropped = MANTISSA_T / 2u + 1u;
    return bitcast<T>((bitcast<U>(x) >> dropped) << dropped);
}

// The rounded product and what it lacks.
fn exact_product_T(x: T, y: T) -> vec2<T> {
    let product = opaque_T(x * y);
    if has_fma_T() {
        return vec2(product, fma(x, y, -product));
    }
    let high = vec2(upper_half_T(x), upper_half_T(y));
    let low = vec2(opaque_T(x - high.x), opaque_T(y - high.y));
    let most = opaque_T(opaque_T(high.x * high.y - product) + high.x * low.y);
    return vec2(product, opaque_T(most + low.x * high.y) + low.x * low.y);
}

// Hardware estimates quotients and roots, so that 6 / 3 may fall short of 2. One Newton step mends
// that. Drivers without `fma` run on processors, whose results are right to begin with.
fn corrected_T(estimate: T, correction: T) -> T {
    let helps = has_fma_T() & is_finite_T(correction) & !is_zero_T(correction);
    return select(estimate, estimate + correction, helps);
}

// Both are scaled, because the reciprocal of a huge divisor, and the remainder by a tiny one, may
// be flushed to zero.
fn div_T(x: T, y: T) -> T {
    let scale = select(select(T(1), 0x1p32, abs(y) < 0x1p-32), 0x1p-32, abs(y) > 0x1p32);
    let dividend = opaque_T(x * scale);
    let divisor = opaque_T(y * scale);
    let quotient = opaque_T(dividend / divisor);
    return corrected_T(quotient, fma(-quotient, divisor, dividend) / divisor);
}

fn sqrt_T(x: T) -> T {
    let root = opaque_T(sqrt(x));
    return corrected_T(root, 0.5 * fma(-root, root, x) / root);
}

fn rsqrt_T(x: T) -> T { return div_T(1.0, opaque_T(sqrt_T(x))); }

fn neg_T(x: T) -> T { return bitcast<T>(bitcast<U>(x) ^ SIGN_T); }

fn abs_T(x: T) -> T { return abs(x); }

fn sign_T(x: T) -> T { return select(with_sign_T(1.0, x), x, is_zero_T(x) | is_nan_T(x)); }

fn relu_T(x: T) -> T { return select(x, opaque_T(0.0), x < 0.0); }

fn floor_T(x: T) -> T { return with_sign_T(floor(x), x); }

fn ceil_T(x: T) -> T { return with_sign_T(ceil(x), x); }

fn round_T(x: T) -> T {
    let whole = scale_T(1.0, i32(MANTISSA_T));
    return select(x, with_sign_T(opaque_T(abs(x) + whole) - whole, x), abs(x) < whole);
}

fn max_T(x: T, y: T) -> T { return select(y, x, is_nan_T(x) | (x >= y)); }

fn min_T(x: T, y: T) -> T { return select(y, x, is_nan_T(x) | (x <= y)); }

// Long division of the significands, by as many bits at a time as an integer has to spare.
fn rem_T(x: T, y: T) -> T {
    if !is_finite_T(x) | is_nan_T(y) | is_zero_T(y) {
        return nan_T();
    }
    if magnitude_T(x) < magnitude_T(y) {
        return x;
    }
    var rest = significand_T(x);
    var places = u32(last_place_T(x) - last_place_T(y));
    loop {
        let shift = min(places, EXPONENT_T);
        rest = (rest << shift) % max(significand_T(y), U(1));
        places -= shift;
        if places == 0u {
            break;
        }
    }
    return with_sign_T(scale_T(T(rest), last_place_T(y)), x);
}

fn floor_div_T(x: T, y: T) -> T {
    let rest = rem_T(x, y);
    let borrows = !is_zero_T(rest) & (has_sign_T(rest) != has_sign_T(y));
    let nearly_whole = opaque_T(opaque_T(div_T(opaque_T(x - rest), y)) - T(borrows));
    let below = opaque_T(floor(nearly_whole));
    let whole = select(below, below + 1.0, is_finite_T(below) & (nearly_whole - below > 0.5));
    let sign = bitcast<T>(bitcast<U>(x) ^ bitcast<U>(y));
    return select(with_sign_T(whole, sign), div_T(x, y), is_zero_T(y));
}

fn floor_mod_T(x: T, y: T) -> T {
    let rest = rem_T(x, y);
    return select(rest, rest + y, !is_zero_T(rest) & (has_sign_T(rest) != has_sign_T(y)));
}
