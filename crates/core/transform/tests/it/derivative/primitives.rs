use anabranch_ir::{Binary, Unary};
use anabranch_tensor::DType;

use super::{check, evaluate};

/// Checks `%y = body`, made nonlinear so that higher orders see it too.
fn check_op(params: &str, body: &str) {
    check(&format!("func main({params}) {{ {body} %z = sin(%y) yield %z }}"));
}

/// The gradient of the sum of `%y` by `%x`, which starts as `start`.
fn gradient(start: &str, body: &str) -> Vec<f64> {
    let derivative = "%g = reverse(%y)(%x)(float64(1))";
    evaluate(&format!("func main() {{ %x = watch({start}) {body} {derivative} yield %g }}"), &[])
}

#[test]
fn unary() {
    for dtype in [DType::F64, DType::C128] {
        for &op in Unary::ALL.iter().filter(|op| op.result(dtype).is_some()) {
            // TensorFlow takes the derivative of a complex sign to be zero.
            if op != Unary::Sign || dtype == DType::F64 {
                let x = if op == Unary::Acosh { "exp(%a)" } else { "watch(%a)" };
                check_op(&format!("%a: {dtype}[2]"), &format!("%x = {x} %y = {}(%x)", op.name()));
            }
        }
    }
}

#[test]
fn binary_with_broadcasting() {
    for dtype in [DType::F64, DType::C128] {
        for &op in Binary::ALL.iter().filter(|op| op.result(dtype).is_some()) {
            let params = format!("%a: {dtype}[2,1], %b: {dtype}[?]");
            check_op(&params, &format!("%y = {}(%a, %b)", op.name()));
        }
    }
    check_op("%a: float64[*], %b: float64[2,3]", "%y = mul(%a, %b)");
    check_op("%a: float64[2]", "%y = cast<complex128>(%a)");
}

#[test]
fn reductions() {
    for op in ["sum", "prod", "max", "min"] {
        check_op("%a: float64[2,?,2]", &format!("%y = reduce<{op}, axes=[0, 2]>(%a)"));
        for flags in ["", ", reverse"] {
            check_op("%a: float64[4,2]", &format!("%y = cumulative<{op}, axis=0{flags}>(%a)"));
            let running = format!("%r = cumulative<{op}, axis=0, exclusive{flags}>(%a)");
            check_op("%a: float64[4,2]", &format!("{running} %y = slice<axis=0>(%r, 1, 2)"));
        }
    }
    check_op("%a: float64[2,3]", "%y = softmax(%a)");
    check_op("%a: float64[2,3]", "%y = log_softmax(%a)");
}

#[test]
fn products() {
    for op in ["matmul", "matmul_tn", "matmul_nt", "matmul_tt"] {
        check_op("%a: complex128[2,2], %b: complex128[2,2]", &format!("%y = {op}(%a, %b)"));
        check_op("%a: float64[?,2,2], %b: float64[2,2]", &format!("%y = {op}(%a, %b)"));
        check_op("%a: float64[2,1,2,2], %b: float64[3,2,2]", &format!("%y = {op}(%a, %b)"));
    }
    let conv = "%y = conv<strides=[2, 1], dilations=[1, 2], same>(%a, %b)";
    check_op("%a: float64[1,4,?,2], %b: float64[2,2,1,2]", conv);
}

#[test]
fn updates_with_repeated_indices() {
    for combine in ["set", "add", "mul", "max", "min"] {
        let slice = format!("%y = update_slice<{combine}, axis=0, stride=-1>(%a, %b, 2)");
        check_op("%a: float64[4], %b: float64[?]", &slice);
        let scatter = format!("%y = scatter<{combine}, axis=1>(%a, [2, 0, 2], %b)");
        check_op("%a: float64[2,4,2], %b: float64[2,3,2]", &scatter);
        let indices = "int64[2,3](1, 1, 0, 2, 0, 2)";
        let batched = format!("%y = scatter<{combine}, axis=2, batch_dims=1>(%a, {indices}, %b)");
        check_op("%a: float64[2,2,4], %b: float64[2,2,3]", &batched);
    }
    check_op("%a: float64[2,?], %b: float64[]", "%y = pad<low=[1, 0], high=[0, 2]>(%a, %b)");
}

#[test]
fn slices_that_fill_overlap_or_leave_gaps() {
    for (params, second) in
        [("[4]", 2), ("[4]", 1), ("[5]", 3), ("[4,?]", 2), ("[6,?]", 3), ("[4]", 0)]
    {
        let slices = format!("%p = slice<axis=0>(%a, 0, 2) %q = slice<axis=0>(%a, {second}, 2)");
        check_op(&format!("%a: float64{params}"), &format!("{slices} %y = div(%p, %q)"));
    }
}

#[test]
fn ties_and_zeros_follow_tensorflow() {
    assert_eq!(gradient("float64(1)", "%y = max(%x, float64(1))"), [1.0]);
    assert_eq!(gradient("float64(1)", "%y = max(float64(1), %x)"), [0.0]);
    assert_eq!(gradient("float64(0)", "%y = relu(%x)"), [0.0]);
    assert_eq!(gradient("float64(0)", "%y = abs(%x)"), [0.0]);
    assert_eq!(gradient("float64(0)", "%y = pow(%x, float64(0))"), [0.0]);
    assert_eq!(gradient("float64(2)", "%y = pow(float64(0), %x)"), [0.0]);
    assert_eq!(gradient("float64[3](2, 1, 2)", "%y = reduce<max, axes=[0]>(%x)"), [0.5, 0.0, 0.5]);
    assert_eq!(gradient("float64[3](2, 0, 3)", "%y = reduce<prod, axes=[0]>(%x)"), [0.0, 6.0, 0.0]);
    assert_eq!(
        gradient("float64[3](2, 0, 3)", "%y = cumulative<prod, axis=0>(%x)"),
        [1.0, 8.0, 0.0]
    );
}

#[test]
fn what_is_off_the_path_gives_exact_zeros() {
    assert_eq!(gradient("float64[2](1, 2)", "%s = stop_gradient(%x) %y = mul(%s, %s)"), [0.0, 0.0]);
    assert_eq!(gradient("float64(0)", "%unused = sqrt(%x) %y = sin(%x)"), [1.0]);
}
