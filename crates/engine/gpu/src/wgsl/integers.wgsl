// Integer operations that WGSL lacks or defines otherwise. `T` is the type, and `U` its unsigned
// counterpart. The caller reports a zero divisor or a negative exponent.

fn neg_T(x: T) -> T { return T(0) - x; }

fn abs_T(x: T) -> T { return select(x, neg_T(x), x < T(0)); }

fn sign_T(x: T) -> T { return T(x > T(0)) - T(x < T(0)); }

fn relu_T(x: T) -> T { return max(x, T(0)); }

fn not_T(x: T) -> T { return ~x; }

fn max_T(x: T, y: T) -> T { return max(x, y); }

fn min_T(x: T, y: T) -> T { return min(x, y); }

// Hardware need not divide by zero, nor the least integer by -1.
fn div_T(x: T, y: T) -> T {
    let negates = (y < T(0)) & (~y == T(0));
    return select(x / select(y, T(1), negates | (y == T(0))), neg_T(x), negates);
}

fn rem_T(x: T, y: T) -> T { return x - div_T(x, y) * y; }

fn rounds_up_T(x: T, y: T) -> bool { return (rem_T(x, y) != T(0)) & ((x < T(0)) != (y < T(0))); }

fn floor_div_T(x: T, y: T) -> T { return div_T(x, y) - T(rounds_up_T(x, y)); }

fn floor_mod_T(x: T, y: T) -> T { return rem_T(x, y) + select(T(0), y, rounds_up_T(x, y)); }

fn pow_T(x: T, y: T) -> T {
    var power = T(1);
    var square = x;
    for (var bits = bitcast<U>(y); bits != U(0); bits >>= 1u) {
        power *= select(T(1), square, (bits & U(1)) != U(0));
        square *= square;
    }
    return power;
}

fn within_width_T(y: T) -> bool { return bitcast<U>(y) < U(WIDTH_U); }

fn shl_T(x: T, y: T) -> T { return select(T(0), x << u32(y), within_width_T(y)); }

fn shr_T(x: T, y: T) -> T {
    return select((x >> (WIDTH_U - 1u)) >> 1u, x >> u32(y), within_width_T(y));
}
