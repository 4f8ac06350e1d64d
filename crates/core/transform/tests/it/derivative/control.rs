use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_interp::{builder, run};
use anabranch_ir::{
    Datum, Derivative, Effects, Env, Host, HostOp, Mode, Origin, Prim, Program, Type, Variable,
    parse,
};
use anabranch_tensor::{Code, DType, Result, Tensor};
use anabranch_transform::expand_derivatives;
use smallvec::smallvec;

use super::{check, evaluate, expanded, results};

#[test]
fn a_loop_whose_length_depends_on_its_data() {
    check(
        "func main(%x: float64[], %w: float64[2]) {
          %y, %v = while(%x, %w) |%a, %u| { %go = lt(%a, float64(3)) yield %go } |%a, %u| {
            %low = lt(%a, float64(2))
            %n = case(%low) { %s = sin(%u) yield %s } { %m = mul(%u, %w) %t = tanh(%m) yield %t }
            %b = add(%a, %x)
            %o = mul(%n, %a)
            yield %b, %o
          }
          yield %y, %v
        }",
    );
}

#[test]
fn values_that_change_shape_and_rank() {
    check(
        "func main(%x: float64[1]) {
          %n, %y = while(0, %x) |%i, %a: float64[?]| { %go = lt(%i, 3) yield %go } |%i, %a: float64[?]| {
            %s = sin(%a) %m = mul(%s, %x) %b = concat<axis=0>(%a, %m) %j = add(%i, 1) yield %j, %b
          }
          %k, %z = while(0, %y) |%i, %a: float64[*]| { %go = lt(%i, 2) yield %go } |%i, %a: float64[*]| {
            %first = eq(%i, 0)
            %b = case(%first) { %r = reshape(%a, [-1]) yield %r } { %r = reshape(%a, [2, -1]) yield %r }
            %c = mul(%b, %b) %j = add(%i, 1) yield %j, %c
          }
          yield %z
        }",
    );
}

#[test]
fn recursion() {
    check(
        "func even(%x: float64[2], %n: int64[]) -> (float64[2]) {
          %done = le(%n, 0)
          %y = case(%done) {
            %m = sub(%n, 1) %s = sin(%x) %a = call odd(%s, %m) %b = call even(%a, %m) %c = mul(%b, %x)
            yield %c
          } { yield %x }
          yield %y
        }
        func odd(%x: float64[2], %n: int64[]) -> (float64[2]) {
          %t = tanh(%x) %y = call even(%t, %n) %z = add(%y, %x) yield %z
        }
        func main(%x: float64[2]) { %y = call odd(%x, 2) %z = call even(%y, 1) yield %z }",
    );
}

#[test]
fn lists_of_lists_and_elements_that_are_replaced() {
    check(
        "func main(%x: float64[2], %w: float64[3]) {
          %empty = list_new<never>(0, -1, -1)
          %n, %rows, %row = while(0, %empty, %empty)
          |%i, %a: list<list<float64[2]>>, %r: list<float64[2]>| { %go = lt(%i, 3) yield %go }
          |%i, %a: list<list<float64[2]>>, %r: list<float64[2]>| {
            %k = cast<float64>(%i) %m = add(%x, %k) %s = sin(%m)
            %longer = list_push(%r, %s) %b = list_push(%a, %longer) %j = add(%i, 1)
            yield %j, %b, %longer
          }
          %one = list_get<list<float64[2]>>(%rows, 1, -1)
          %swapped = list_set(%rows, 1, %row)
          %fewer = list_resize(%swapped, 2)
          %rest, %top = list_pop<list<float64[2]>>(%fewer, -1)
          %old = list_get<float64[2]>(%top, 0, -1)
          %mixed = list_set(%top, 0, %w)
          %new = list_get<float64[?]>(%mixed, 0, -1)
          %last = list_get<float64[?]>(%mixed, 2, -1)
          %all = list_stack<float64>(%one, -1)
          %p = mul(%all, %old) %q = mul(%p, %last) %r = mul(%new, %new)
          yield %q, %r
        }",
    );
}

#[test]
fn derivatives_inside_a_loop_and_with_late_seeds() {
    check(
        "func main(%x: float64[], %rate: float64[]) {
          %n, %y = while(0, %x) |%i, %a| { %go = lt(%i, 3) yield %go } |%i, %a| {
            %w = watch(%a) %s = sin(%w) %loss = mul(%s, %w)
            %g = reverse(%loss)(%w)(%rate)
            %b = sub(%a, %g) %j = add(%i, 1) yield %j, %b
          }
          %v = watch(%y) %e = exp(%v) %t = forward(%e)(%v)(%e)
          yield %t
        }",
    );
}

#[test]
fn an_untaken_branch_gives_no_nan() {
    let text = "func main(%a: float64[]) {
          %x = watch(%a) %positive = gt(%x, float64(0))
          %y = case(%positive) { %n = neg(%x) yield %n } { %r = sqrt(%x) yield %r }
          %g = reverse(%y)(%x)(float64(1)) %h = reverse(%g)(%x)(float64(1))
          yield %g, %h
        }";
    assert_eq!(evaluate(text, &[0.0]), [-1.0, 0.0]);
    assert_eq!(evaluate(text, &[4.0]), [0.25, -1.0 / 32.0]);
}

#[test]
fn a_custom_gradient_serves_both_modes_and_higher_orders() {
    let text = "func main(%a: float64[]) {
          %x = watch(%a) %f = floor(%x) %square = mul(%x, %x)
          %y = custom_gradient(%f)(%x) |%t| { %g = mul(%t, %square) yield %g }
          %r = reverse(%y)(%x)(float64(1)) %t = forward(%y)(%x)(float64(2)) %h = reverse(%r)(%x)(float64(1))
          yield %y, %r, %t, %h
        }";
    assert_eq!(evaluate(text, &[1.5]), [1.0, 2.25, 4.5, 3.0]);
}

#[test]
fn a_variable_gets_the_sum_over_its_reads_as_they_were() {
    for limit in ["", "<checkpoints=2>"] {
        let text = format!(
            "func main(%handle: variable<float64[?]>) {{
              %v = watch(%handle)
              %n, %y = while(0, float64[1](0)) |%i, %a: float64[?]| {{ %go = lt(%i, 3) yield %go }} |%i, %a: float64[?]| {{
                %r = read(%v) %square = mul(%r, %r) %b = add(%a, %square)
                %next = add(%r, float64(1)) write(%v, %next)
                %j = add(%i, 1) yield %j, %b
              }}
              %g = reverse{limit}(%y)(%v)(float64(1))
              yield %g
            }}"
        );
        let variable = Arc::new(Variable::new("v", Some(Tensor::vector(vec![1.0]).into())));
        let args = vec![Datum::Variable(variable.clone())];
        let gradient = run(&expanded(&parse(&text).unwrap()), args, &Env::default()).unwrap();
        assert_eq!(gradient[0].tensor().unwrap(), &Tensor::vector(vec![2.0 * (1.0 + 2.0 + 3.0)]));
        assert_eq!(variable.read().unwrap().tensor().unwrap(), &Tensor::vector(vec![4.0]));
    }
}

/// Gives 1, 2, 3 and so on, and has no derivative.
struct Draw(Arc<AtomicUsize>);

impl HostOp for Draw {
    fn name(&self) -> &str {
        "Draw"
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![Type::scalar(DType::F64)])
    }

    fn run(&self, _: &[Datum], _: &Env) -> Result<Vec<Datum>> {
        Ok(vec![Tensor::scalar(1.0 + self.0.fetch_add(1, Ordering::Relaxed) as f64).into()])
    }

    fn effects(&self) -> Effects {
        Effects::WRITES
    }
}

/// The derivative of a loop that multiplies its value by a draw, five times.
fn drawing(draws: &Arc<AtomicUsize>, on_path: bool, checkpoints: Option<usize>) -> Program {
    let program = builder().program(&[Type::scalar(DType::F64)], 1, |b, args| {
        let (x, trips) = (b.prim(Prim::Watch, args)?, b.int(5));
        let of = b.counted_loop(trips, &[x], None, |b, _, state| {
            b.set_origin(Origin::new("draw", "", &Origin::default()));
            let draw = Prim::Host(Host::new(Draw(draws.clone())));
            let factor = b.prim(draw, if on_path { state } else { &[] })?;
            Ok(smallvec![b.mul(state[0], factor)?])
        })?;
        let seeds = smallvec![b.number_like(x, 1.0)?];
        b.derivative(Derivative { mode: Mode::Reverse, of, wrt: smallvec![x], seeds, checkpoints })
    });
    program.unwrap()
}

#[test]
fn draws_are_not_repeated() {
    for checkpoints in [None, Some(1), Some(3)] {
        let draws = Arc::default();
        let gradient =
            results(&expanded(&drawing(&draws, false, checkpoints)), &[Tensor::scalar(1.0)]);
        assert_eq!((&gradient[0], draws.load(Ordering::Relaxed)), (&Tensor::scalar(120.0), 5));
    }
}

#[test]
fn an_op_without_a_derivative_is_named() {
    let error = expand_derivatives(&drawing(&Arc::default(), true, None)).unwrap_err();
    assert_eq!(error.code(), Code::NotFound);
    assert_eq!(error.to_string(), "node 'draw': Draw has no derivative");
}

#[test]
fn batching_a_weights_gradient_keeps_its_value() {
    let text = "func main(%n: int64[], %x: float64[50,32], %w: float64[32,32]) {
          %k, %y = while(0, %x) |%i, %a| { %go = lt(%i, %n) yield %go } |%i, %a| {
            %m = matmul(%a, %w) %b = sin(%m) %j = add(%i, 1) yield %j, %b
          }
          yield %y
        }";
    let plain = expanded(&super::derived(&parse(text).unwrap(), Mode::Reverse, None));
    let batched = anabranch_transform::optimize(&plain).unwrap();
    assert!(batched.to_string().contains("float64[250,32]"), "{batched}");
    let shapes =
        [[50, 32], [32, 32], [50, 32]].map(|dims| Tensor::zeros(DType::F64, &dims).unwrap());
    let data = super::direction(&mut fastrand::Rng::with_seed(1), &shapes);
    for trips in [0i64, 5, 7] {
        let args = [&[Tensor::scalar(trips)], &data[..]].concat();
        let [a, b] = [&plain, &batched].map(|program| super::flat(&results(program, &args)));
        assert!(a.iter().zip(&b).all(|(a, b)| (a - b).norm() < 1e-9), "{trips} trips");
    }
}
