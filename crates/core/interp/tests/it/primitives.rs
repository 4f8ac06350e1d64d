//! Each primitive on operands whose results were worked out by hand, or by NumPy's rules.

use anabranch_interp::run;
use anabranch_ir::{Env, parse};

/// The value of `%r` after `code`, or its error, as text.
fn outcome(code: &str) -> String {
    let code = if code.contains("%r") { code.into() } else { format!("%r = {code}") };
    let program = parse(&format!("func main() {{ {code} yield %r }}"));
    match program.and_then(|program| run(&program, vec![], &Env::default())) {
        Ok(results) => format!("{:?}", results[0].tensor().unwrap()),
        Err(error) => error.message().into(),
    }
}

/// Each line is code, `=>`, and a constant or a part of the error.
fn check(table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (code, expected) = line.split_once(" => ").unwrap();
        let actual = outcome(code);
        match expected.strip_prefix("error: ") {
            Some(part) => assert!(actual.contains(part), "{code} gives {actual}"),
            None => assert_eq!(actual, outcome(&format!("watch({expected})")), "{code}"),
        }
    }
}

#[test]
fn integers() {
    check(
        "add(int8[2](127, -128), int8(1)) => int8[2](-128, -127)
        div([7, -7, -9223372036854775808], [2, 2, -1]) => [3, -3, -9223372036854775808]
        floor_div([7, -7, 7, -8], [2, 2, -2, 2]) => [3, -4, -4, -4]
        rem([7, -7, 7], [2, 2, -2]) => [1, -1, 1]
        floor_mod([7, -7, 7], [2, 2, -2]) => [1, 1, -1]
        floor_mod([1], 0) => error: division by zero
        div([], 0) => []
        pow([2, -3, 0, -1], [10, 3, 0, 4294967297]) => [1024, -27, 1, -1]
        pow(2, -1) => error: negative power
        shl(int8[3](1, 1, 1), int8[3](-1, 3, 100)) => int8[3](0, 8, 0)
        shr(int8[3](-8, -8, 8), int8[3](-1, 8, 8)) => int8[3](-1, -1, 0)
        shr(uint8(128), uint8(8)) => uint8(0)
        floor_div(float64[3](1, -1, 0), float64[3](0.1, 0.1, 2)) => float64[3](9, -10, 0)
        shr(int32(-8), int32(1)) => int32(-4)
        sign(uint8[2](0, 200)) => uint8[2](0, 1)
        not(uint8(1)) => uint8(254)",
    );
}

#[test]
fn floats_and_complex_numbers() {
    check(
        "max(float32[3](1, NaN, 2), float32[3](NaN, 1, 3)) => float32[3](NaN, NaN, 3)
        round(float64[3](0.5, 1.5, -2.5)) => float64[3](0, 2, -2)
        floor_mod(-1.0, 3.0) => 2.0
        softplus(float32[2](200, -200)) => float32[2](200, 0)
        sigmoid(float16[3](0, 100, -100)) => float16[3](0.5, 1, 0)
        mul(complex64(1+2i), complex64(3+4i)) => complex64(-5+10i)
        abs(complex64(3+4i)) => 5.0
        complex(float64[2](1, 2), float64(3)) => complex128[2](1+3i, 2+3i)
        ne(float32[2](NaN, 1), float32[2](NaN, 1)) => bool[2](true, false)
        cast<uint8>(float32[4](-1, 1.9, 300, NaN)) => uint8[4](0, 1, 255, 0)
        cast<int8>(200) => int8(-56)
        cast<bool>(complex64[2](0, 1i)) => bool[2](false, true)
        bitcast<int32>(1.0) => int32(1065353216)
        softmax(float32[2,2](1000, 1000, 0, -inf)) => float32[2,2](0.5, 0.5, 1, 0)",
    );
}

#[test]
fn strings() {
    check(
        r#"add(string[2]("a", "b"), string("\xff")) => string[2]("a\xff", "b\xff")
        lt(string[2]("a", "c"), string("b")) => bool[2](true, false)
        gather<axis=0>(string[2]("a", "b"), [1, 1]) => string[2]("b", "b")
        fail<Aborted, "bad:", shown=2>(string("x"), [1, 2, 3]) => error: bad: [x] [1 2...]"#,
    );
}

#[test]
fn movement() {
    check(
        "transpose<[1, 2, 0]>(int32[2,1,3](1, 2, 3, 4, 5, 6)) => int32[1,3,2](1, 4, 2, 5, 3, 6)
        broadcast(int32[2,1](1, 2), [2, 2, 2]) => int32[2,2,2](1, 1, 2, 2, 1, 1, 2, 2)
        concat<axis=1>(int32[2,1](1, 2), int32[2,0](), int32[2,2](3, 4, 5, 6)) => int32[2,3](1, 3, 4, 2, 5, 6)
        pad<low=[1, 0], high=[0, 1]>(int32[1,2](1, 2), int32(9)) => int32[2,3](9, 9, 9, 1, 2, 9)
        slice<axis=0, stride=-2>([0, 1, 2, 3, 4], 3, 2) => [3, 1]
        slice<axis=0>([0, 1], 7, 0) => []
        %i = watch(1) %r = slice<axis=0>([0, 1], %i, 2) => error: index 2 is out of range for size 2
        update_slice<add, axis=0, stride=2>([1, 1, 1, 1], [5, 6], 1) => [1, 6, 1, 7]
        gather<axis=1, batch_dims=1>(int32[2,2](1, 2, 3, 4), [1, 0]) => int32[2](2, 3)
        gather<axis=0, lenient>([5, 6], [-1, 1, 2]) => [0, 6, 0]
        gather<axis=0>([5, 6], -1) => error: index -1 is out of range for size 2
        scatter<add, axis=0>([0, 0], [1, 1, 0], [1, 2, 4]) => [4, 3]
        scatter<set, axis=1>(int32[2,2](0, 0, 0, 0), [1, 1], int32[2,2](1, 2, 3, 4)) => int32[2,2](0, 2, 0, 4)
        select(bool[2,1](true, false), [1, 2], 0) => int64[2,2](1, 2, 0, 0)
        non_zero(bool[3](true, false, true)) => [0, 2]",
    );
}

#[test]
fn reductions_and_products() {
    check(
        "reduce<sum, axes=[0, 2]>(int32[2,2,2](1, 2, 3, 4, 5, 6, 7, 8)) => int32[2](14, 22)
        reduce<max, axes=[0]>(float32[0]()) => -inf
        reduce<min, axes=[0]>(int8[0]()) => int8(127)
        reduce<min, axes=[0]>(bool[2](true, false)) => false
        sum_to(int32[2,2,2](1, 2, 3, 4, 5, 6, 7, 8), [2, 1]) => int32[2,1](14, 22)
        arg_reduce<max, axis=0, int32>(float32[3,2](NaN, 1, 2, 5, 2, 0)) => int32[2](1, 1)
        cumulative<sum, axis=0, exclusive, reverse>([1, 2, 3]) => [5, 3, 0]
        matmul_tn(int32[2,1](1, 2), int32[2,2,1](3, 4, 5, 6)) => int32[2,1,1](11, 17)
        matmul(float32[1,0](), float32[0,2]()) => float32[1,2](0, 0)
        conv<strides=[1, 2], dilations=[1, 1], same>(float32[1,1,3,1](1, 2, 3), float32[1,2,1,1](10, 1)) => float32[1,1,2,1](12, 30)
        conv<strides=[1, 1], dilations=[1, 1], same>(float32[1,1,1,2](1, 2), float32[1,1,1,4](1, 2, 3, 4)) => float32[1,1,1,4](1, 2, 6, 8)
        conv_image_grad<strides=[1, 2], dilations=[1, 1], same>(float32[1,1,2,1](1, 2), float32[1,2,1,1](10, 1), [1, 1, 3, 1]) => float32[1,1,3,1](10, 1, 20)
        conv_filter_grad<strides=[1, 2], dilations=[1, 1], same>(float32[1,1,3,1](1, 2, 3), float32[1,1,2,1](1, 2), [1, 2, 1, 1]) => float32[1,2,1,1](7, 2)",
    );
}

#[test]
fn lists() {
    check(
        "%a = list_new<never>(2, -1, -1) %b = list_set(%a, 1, [7]) %r = list_stack<int64>(%b, -1) => int64[2,1](0, 7)
        %a = list_new<never>(1, [2, -1], -1) %r = list_get<int64[*]>(%a, 0, [-1, 1]) => int64[2,1](0, 0)
        %a = list_new<int64[3]>(0, -1, -1) %r = list_stack<int64>(%a, -1) => int64[0,3]()
        %a = list_new<never>(1, [-1], -1) %r = list_stack<int64>(%a, -1) => error: not fully defined
        %a = list_new<never>(0, [2], -1) %r = list_push(%a, [1]) => error: incompatible
        %a = list_new<never>(1, -1, 1) %r = list_push(%a, 1) => error: full list
        %a = list_from_tensor([1, 2], -1) %b = list_push(%a, [3]) %r = list_stack<int64>(%b, -1) => error: incompatible shapes
        %a = list_from_tensor([1, 2], -1) %b = list_set(%a, 0, 5) %c = accumulate(%a, %b) %r = list_stack<int64>(%c, -1) => [6, 4]
        %a = list_from_tensor([1, 2], -1) %b = list_resize(%a, 3) %c, %r = list_pop<int64[*]>(%b, -1) => 0
        %a = list_new<never>(0, [-1, 3], -1) %r = list_element_shape(%a) => [-1, 3]",
    );
}
