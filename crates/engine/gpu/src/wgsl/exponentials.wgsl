// Exponentials, logarithms and what follows from them. The series are in `series.rs`.

// For `high + low`, gives `p` and `n` such that its exponential is `(1 + p) 2^n`.
fn exp_parts_T(high: T, low: T) -> vec2<T> {
    let inside = abs(high) < EXP_LIMIT_T;
    let x = select(with_sign_T(EXP_LIMIT_T, high), high, inside);
    let n = floor(x * 1.4426950408889634 + 0.5);
    let exact = opaque_T(x - n * LN2_HIGH_T);
    let rest = opaque_T(select(T(0), low, inside) - n * LN2_LOW_T);
    let r = exact + rest;
    return vec2(opaque_T(exact + opaque_T(rest + r * r * exp_series_T(r))), n);
}

// The exponential of `high + low`, times two to the `shift`.
fn scaled_exp_T(high: T, low: T, shift: i32) -> T {
    let parts = exp_parts_T(high, low);
    return select(scale_T(opaque_T(1.0 + parts.x), i32(parts.y) + shift), high, is_nan_T(high));
}

fn exp_T(x: T) -> T { return scaled_exp_T(x, 0.0, 0); }

fn expm1_T(x: T) -> T {
    let parts = exp_parts_T(x, 0.0);
    let power = scale_T(1.0, i32(parts.y));
    let near = with_sign_T(power * parts.x + opaque_T(power - 1.0), x);
    return select(exp_T(x), near, x < 40.0);
}

// For a positive `x`, gives `m` within a factor of √2 of 1, and `n`, such that it is `m 2^n`.
fn log_parts_T(x: T) -> vec2<T> {
    let subnormal = magnitude_T(x) < UNIT_T;
    let bits = select(magnitude_T(x), bitcast<U>(T(magnitude_T(x))), subnormal);
    let least = bitcast<U>(T(0.7071067811865476));
    let shifted = bits + (bitcast<U>(T(1)) - least);
    let n = i32(u32(shifted >> MANTISSA_T)) - BIAS_T + select(0, last_place_T(0.0), subnormal);
    return vec2(bitcast<T>((shifted & FRACTION_T) + least), T(n));
}

fn log_T(x: T) -> T {
    let parts = log_parts_T(x);
    let f = opaque_T(parts.x - 1.0);
    let s = f / (2.0 + f);
    let z = s * s;
    let lack = s * (f - z * (2.0 / 3.0 + z * log_series_T(z))) - parts.y * LN2_LOW_T;
    let usual = parts.y * LN2_HIGH_T + opaque_T(f - opaque_T(lack));
    let signed = select(select(x, usual, is_finite_T(x)), nan_T(), has_sign_T(x));
    return select(signed, -infinity_T(), is_zero_T(x));
}

fn log1p_T(x: T) -> T {
    let sum = opaque_T(1.0 + x);
    let lost = opaque_T(x - opaque_T(sum - 1.0)) / sum;
    return select(opaque_T(log_T(sum)) + select(T(0), lost, is_finite_T(lost)), x, sum == 1.0);
}

// The logarithm of a finite magnitude, as a sum of two floats.
fn long_log_T(x: T) -> vec2<T> {
    let parts = log_parts_T(x);
    let f = opaque_T(parts.x - 1.0);
    let divisor = exact_sum_T(2.0, f);
    let s = opaque_T(f / divisor.x);
    let back = exact_product_T(s, divisor.x);
    let s_low = (opaque_T(f - back.x) - back.y - s * divisor.y) / divisor.x;
    let square = exact_product_T(s, s);
    let cube = exact_product_T(square.x, s);
    // Two thirds, less what a float of any width holds exactly.
    let head = exact_product_T(cube.x, 0.66650390625);
    let tail = cube.x * ((2.0 / 3.0 - 0.66650390625) + square.x * log_series_T(square.x));
    let lows = head.y + (cube.y + square.y * s) * (2.0 / 3.0) + 2.0 * s_low * (1.0 + square.x);
    let of_m = exact_sum_T(2.0 * s, head.x);
    let whole = exact_sum_T(parts.y * LN2_HIGH_T, of_m.x);
    return exact_sum_T(whole.x, opaque_T(of_m.y + whole.y + lows + parts.y * LN2_LOW_T) + tail);
}

// The logarithm times a factor, whose `high` part a float of any width holds exactly.
fn scaled_log_T(x: T, high: T, low: T) -> T {
    let logarithm = long_log_T(x);
    let product = exact_product_T(logarithm.x, high);
    let usual = product.x + opaque_T(product.y + logarithm.y * high + logarithm.x * low);
    return select(log_T(x), usual, is_finite_T(x) & !has_sign_T(x) & !is_zero_T(x));
}

fn log2_T(x: T) -> T { return scaled_log_T(x, 1.44269502162933349609375, 1.9259629911266175e-8); }

fn log10_T(x: T) -> T {
    return scaled_log_T(x, 0.4342944920063018798828125, -1.0103050052231684e-8);
}

fn cbrt_T(x: T) -> T {
    // Scaled, the cube does not overflow, and its residual is not subnormal.
    let places = select(-10i, 10i, abs(x) < 1.0);
    let a = opaque_T(scale_T(abs(x), 3i * places));
    let rough = opaque_T(exp_T(log_T(a) * (1.0 / 3.0)));
    let square = exact_product_T(rough, rough);
    let cube = exact_product_T(square.x, rough);
    let residual = opaque_T(cube.x - a) + opaque_T(cube.y + square.y * rough);
    let root = opaque_T(rough - opaque_T(residual / (3.0 * square.x)));
    return select(x, with_sign_T(scale_T(root, -places), x), is_finite_T(x) & !is_zero_T(x));
}

fn pow_T(x: T, y: T) -> T {
    let logarithm = long_log_T(x);
    let exponent = exact_product_T(y, logarithm.x);
    var power = scaled_exp_T(exponent.x, exponent.y + y * logarithm.y, 0);
    if is_zero_T(x) | !is_finite_T(x) | !is_finite_T(y) {
        power = select(T(0), infinity_T(), (abs(x) > 1.0) != has_sign_T(y));
    }
    power = select(power, T(1), abs(x) == 1.0);
    let whole = (floor(y) == y) | !is_finite_T(y);
    let odd = whole & (floor(0.5 * y) < 0.5 * y);
    let undefined = is_nan_T(x) | is_nan_T(y) | ((x < 0.0) & is_finite_T(x) & !whole);
    power = select(select(power, with_sign_T(power, x), odd), nan_T(), undefined);
    return select(power, T(1), is_zero_T(y) | (bitcast<U>(x) == bitcast<U>(T(1))));
}

fn sinh_T(x: T) -> T {
    let e = expm1_T(abs(x));
    let near = 0.5 * (e + div_T(e, e + 1.0));
    return with_sign_T(select(scaled_exp_T(abs(x), 0.0, -1), near, abs(x) < 20.0), x);
}

fn cosh_T(x: T) -> T {
    let half = scaled_exp_T(abs(x), 0.0, -1);
    return half + div_T(0.25, half);
}

fn tanh_T(x: T) -> T {
    let parts = exp_parts_T(2.0 * min(abs(x), 20.0), 0.0);
    let power = scale_T(1.0, i32(parts.y));
    let e = power * parts.x + opaque_T(power - 1.0);
    return select(with_sign_T(div_T(e, opaque_T(e) + 2.0), x), x, is_nan_T(x));
}

fn asinh_T(x: T) -> T {
    let a = abs(x);
    let near = log1p_T(a + div_T(a * a, 1.0 + sqrt_T(1.0 + a * a)));
    return with_sign_T(select(log_T(a) + 0.6931471805599453, near, a < 1e9), x);
}

fn acosh_T(x: T) -> T {
    let t = opaque_T(x - 1.0);
    let near = log1p_T(t + sqrt_T(2.0 * t + t * t));
    return select(select(log_T(x) + 0.6931471805599453, near, x < 1e9), nan_T(), x < 1.0);
}

fn atanh_T(x: T) -> T {
    let a = abs(x);
    return select(with_sign_T(0.5 * log1p_T(div_T(a + a, 1.0 - a)), x), nan_T(), a > 1.0);
}

fn small_erf_T(x: T) -> T {
    let excess = erf_series_T(x * x);
    // The smaller term of the more exact form could be flushed to zero.
    return select(x + opaque_T(x * excess), x * opaque_T(1.0 + excess), abs(x) < 1e-30);
}

// For `x` from a half.
fn large_erfc_T(x: T) -> T {
    let a = min_T(x, ERFC_LIMIT_T);
    let square = exact_product_T(a, a);
    let factor = div_T(erfc_series_T(div_T(a - 3.0, a + 3.0)), a + 0.5);
    return scaled_exp_T(-square.x, -square.y, 0) * factor;
}

fn erf_T(x: T) -> T {
    return with_sign_T(select(1.0 - large_erfc_T(abs(x)), small_erf_T(x), abs(x) < 1.0), x);
}

fn erfc_T(x: T) -> T {
    let tail = large_erfc_T(abs(x));
    return select(select(tail, 2.0 - tail, x < 0.0), 1.0 - opaque_T(small_erf_T(x)), abs(x) < 0.5);
}
