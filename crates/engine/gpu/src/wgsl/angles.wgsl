// Trigonometry. The series are in `series.rs`.

const RIGHT_ANGLE = 1.5707963267948966;

// The upper word of a product.
fn product_high_U(x: U, y: U) -> U {
    let half = WIDTH_U / 2u;
    let mask = ~U(0) >> half;
    let first = (x >> half) * (y & mask) + (((x & mask) * (y & mask)) >> half);
    let second = (x & mask) * (y >> half) + (first & mask);
    return (x >> half) * (y >> half) + (first >> half) + (second >> half);
}

// One word of the bits of 2/π, from `position` on. They start after a word of zeros.
fn turn_bits_U(position: u32) -> U {
    let shift = position % WIDTH_U;
    let next = (two_over_pi_U(position / WIDTH_U + 1u) >> 1u) >> (WIDTH_U - 1u - shift);
    return (two_over_pi_U(position / WIDTH_U) << shift) | next;
}

// Payne and Hanek's reduction: multiplies by just those bits of 2/π that matter modulo 4.
fn reduce_large_T(x: T) -> vec2<T> {
    let m = significand_T(x);
    let first = u32(last_place_T(x) + i32(WIDTH_U) - 2);
    let middle = turn_bits_U(first + WIDTH_U);
    let low = m * middle + product_high_U(m, turn_bits_U(first + 2u * WIDTH_U));
    let high = m * turn_bits_U(first) + product_high_U(m, middle) + U(low < m * middle);
    let fraction = vec2((high << 2u) | (low >> (WIDTH_U - 2u)), low << 2u);
    let past_half = fraction.x >= SIGN_T;
    let distance = select(fraction, ~fraction, past_half);
    let place = scale_T(1.0, -i32(WIDTH_U));
    let r = (T(distance.x) + T(distance.y) * place) * (place * RIGHT_ANGLE);
    return vec2(select(r, -r, past_half), T(u32(high >> (WIDTH_U - 2u)) + u32(past_half)));
}

// Gives `r` within half a right angle of zero, and `n` such that `|x|` is `n` right angles more,
// up to whole turns.
fn reduce_angle_T(x: T) -> vec2<T> {
    if abs(x) < SMALL_ANGLE_T {
        let n = floor(abs(x) / RIGHT_ANGLE + 0.5);
        let r = opaque_T(opaque_T(abs(x) - n * QUARTER_T.x) - n * QUARTER_T.y);
        return vec2(opaque_T(opaque_T(r - n * QUARTER_T.z) - n * QUARTER_T.w), n);
    }
    return select(vec2(nan_T(), 0.0), reduce_large_T(x), is_finite_T(x));
}

// The sine of `r` and `n` right angles.
fn turned_sine_T(r: T, n: u32) -> T {
    let z = r * r;
    let sine = r + opaque_T(r * z * sin_series_T(z));
    let cosine = 1.0 + opaque_T(z * cos_series_T(z));
    let chosen = select(sine, cosine, (n & 1u) != 0u);
    return select(chosen, -chosen, (n & 2u) != 0u);
}

fn sin_T(x: T) -> T {
    let reduced = reduce_angle_T(x);
    let sine = turned_sine_T(reduced.x, u32(reduced.y));
    return select(sine, neg_T(sine), has_sign_T(x));
}

fn cos_T(x: T) -> T {
    let reduced = reduce_angle_T(x);
    return turned_sine_T(reduced.x, u32(reduced.y) + 1u);
}

fn tan_T(x: T) -> T {
    let reduced = reduce_angle_T(x);
    let n = u32(reduced.y);
    let tangent = div_T(turned_sine_T(reduced.x, n), turned_sine_T(reduced.x, n + 1u));
    return select(tangent, neg_T(tangent), has_sign_T(x));
}

fn atan2_T(y: T, x: T) -> T {
    let steep = magnitude_T(y) > magnitude_T(x);
    var t = div_T(select(abs(y), abs(x), steep), select(abs(x), abs(y), steep));
    t = select(t, T(!is_zero_T(y)), magnitude_T(y) == magnitude_T(x));
    let diagonal = t > 0.5;
    t = select(t, div_T(t - 1.0, t + 1.0), diagonal);
    var angle = opaque_T(t + opaque_T(t * t * t * atan_series_T(t * t)));
    angle = opaque_T(select(angle, 0.5 * RIGHT_ANGLE + angle, diagonal));
    angle = opaque_T(select(angle, RIGHT_ANGLE - angle, steep));
    angle = select(angle, 2.0 * RIGHT_ANGLE - angle, has_sign_T(x));
    return select(with_sign_T(angle, y), nan_T(), is_nan_T(x) | is_nan_T(y));
}

fn atan_T(x: T) -> T { return atan2_T(x, 1.0); }

// The other leg of a right triangle whose hypotenuse is 1.
fn other_leg_T(x: T) -> T {
    return select(nan_T(), sqrt_T(opaque_T(1.0 - x) * opaque_T(1.0 + x)), abs(x) <= 1.0);
}

fn asin_T(x: T) -> T { return atan2_T(x, other_leg_T(x)); }

fn acos_T(x: T) -> T { return atan2_T(other_leg_T(x), x); }
