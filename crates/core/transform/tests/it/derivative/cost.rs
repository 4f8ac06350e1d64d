//! Counts of instructions, of saved values and of repeated trips.

use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Datum, Env, Host, HostOp, Mode, Op, Prim, Program, Type, Unary, Value, parse,
};
use anabranch_tensor::{DType, Result, Tensor};
use smallvec::smallvec;

use super::{derived, expanded, results};

fn gradient(text: &str) -> Program {
    expanded(&derived(&parse(text).unwrap(), Mode::Reverse, None))
}

/// The types of what the gradient's loops save on each trip.
fn saved(text: &str) -> Vec<String> {
    let program = gradient(text);
    let pushed = program.walk().filter_map(|inst| match &inst.op {
        Op::Prim(Prim::ListPush, args) => Some(program.ty(args[1]).to_string()),
        _ => None,
    });
    pushed.collect()
}

/// A loop of `%n` trips from `%x`, whose `body` makes `%b` of `%a` and the trip `%i`.
fn looping(params: &str, body: &str) -> String {
    format!(
        "func main(%n: int64[], {params}) {{
          %k, %y = while(0, %x) |%i, %a| {{ %go = lt(%i, %n) yield %go }} |%i, %a| {{
            %j = add(%i, 1) {body} yield %j, %b
          }}
          yield %y
        }}"
    )
}

#[test]
fn a_row_update_saves_the_row_and_not_the_table() {
    let update = "%r = gather<axis=0>(%a, %i) %s = sin(%r) %b = scatter<set, axis=0>(%a, %j, %s)";
    assert_eq!(saved(&looping("%x: float64[1000,32]", update)), ["float64[32]"]);
    let guarded = format!(
        "%p = lt(%i, 7) %c = case(%p) {{ yield %a }} {{ {update} yield %b }} %b = watch(%c)"
    );
    assert_eq!(saved(&looping("%x: float64[1000,8]", &guarded)), ["float64[8]"]);
}

#[test]
fn invariants_are_not_saved() {
    let body = "%t = transpose<[1, 0]>(%w) %e = exp(%t) %r = read(%v) %m = matmul(%a, %e) %b = mul(%m, %r)";
    let params = "%x: float64[1,64], %w: float64[64,64], %v: variable<float64[64]>";
    assert_eq!(saved(&looping(params, body)), ["float64[1,64]"]);
}

#[test]
fn wide_temporaries_of_a_narrow_state_are_recomputed() {
    let body = "%m = mul(%a, %w) %t = tanh(%m) %b = reduce<sum, axes=[0]>(%t)";
    assert_eq!(saved(&looping("%x: float64[], %w: float64[4096]", body)), ["float64[]"]);
}

#[test]
fn a_gather_in_a_call_in_a_loop_accumulates_in_place() {
    let pick = "func pick(%t: float64[1000], %i: int64[]) { %r = gather<axis=0>(%t, %i) yield %r }";
    let main =
        looping("%x: float64[], %w: float64[1000]", "%r = call pick(%w, %i) %b = mul(%a, %r)");
    let program = gradient(&format!("{pick}\n{main}"));
    let whole = |inst: &&anabranch_ir::Inst| {
        matches!(&inst.op, Op::Prim(prim, _) if !prim.info().in_place)
            && inst.results.iter().any(|&x| program.ty(x).element_count() == Some(1000))
    };
    assert_eq!(program.walk().filter(whole).count(), 1, "{program}");
}

/// The number of operands and results in a program.
fn size(program: &Program) -> usize {
    program.walk().map(|inst| inst.op.operands().count() + inst.results.len()).sum()
}

fn assert_linear(text: impl Fn(usize) -> String) {
    let (small, large) = (size(&gradient(&text(24))), size(&gradient(&text(96))));
    assert!(large <= 5 * small, "{small} grows to {large}");
}

#[test]
fn code_grows_linearly_with_nesting() {
    for (open, close) in [
        ("%p = gt(%s, float64(0)) %y = case(%p) { yield %s } { %x = watch(%s)", "}"),
        ("%y = while(%s) |%x| { %p = gt(%x, float64(0)) yield %p } |%x| {", "}"),
    ] {
        assert_linear(|depth| {
            let open = format!("%e = exp(%x) %s = mul(%e, %x) {open}\n").repeat(depth);
            let close = format!("yield %y {close}\n").repeat(depth);
            format!("func main(%x: float64[]) {{ {open} %y = sin(%x) {close} yield %y }}")
        });
    }
}

#[test]
fn code_grows_linearly_with_a_tree_of_calls() {
    assert_linear(|depth| {
        let mut text = "func f0(%x: float64[]) { %y = exp(%x) yield %y }".to_string();
        for level in 0..depth {
            let body = format!("%a = call f{level}(%x) %y = call f{level}(%a) yield %y");
            write!(text, "\nfunc f{}(%x: float64[]) {{ {body} }}", level + 1).unwrap();
        }
        text + &format!("\nfunc main(%x: float64[]) {{ %y = call f{depth}(%x) yield %y }}")
    });
}

/// Copies its operand, and counts its runs and how many of its results are alive at once.
#[derive(Default)]
struct Census {
    runs: AtomicUsize,
    made: std::sync::Mutex<Vec<Tensor>>,
    most_alive: AtomicUsize,
}

impl HostOp for &'static Census {
    fn name(&self) -> &str {
        "Census"
    }

    fn result_types(&self, args: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![args[0].clone()])
    }

    fn run(&self, args: &[Datum], _: &Env) -> Result<Vec<Datum>> {
        let mut made = self.made.lock().unwrap();
        made.retain(|tensor| !tensor.is_exclusive());
        self.most_alive.fetch_max(made.len(), Relaxed);
        self.runs.fetch_add(1, Relaxed);
        made.push(Tensor::vector(args[0].tensor()?.data::<f64>()?.to_vec()));
        Ok(vec![made[made.len() - 1].clone().into()])
    }

    fn pullback(
        &self,
        _: &mut Builder,
        _: &[Value],
        _: &[Value],
        t: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        Ok(t.to_vec())
    }
}

#[test]
fn checkpoints_bound_the_states_held_and_keep_the_result() {
    let gradient = |trips: i64, checkpoints| {
        let census: &'static Census = Box::leak(Box::default());
        let params = [Type::scalar(DType::I64), Type::fixed(DType::F64, &[20])];
        let program = builder().program(&params, 1, |b, args| {
            b.counted_loop(args[0], &args[1..], None, |b, _, state| {
                let next = b.unary(Unary::Sin, state[0])?;
                Ok(smallvec![b.prim(Prim::Host(Host::new(census)), &[next])?])
            })
        });
        let program = expanded(&derived(&program.unwrap(), Mode::Reverse, checkpoints));
        let ones = Tensor::vector(vec![1.0; 20]);
        (results(&program, &[Tensor::scalar(trips), ones.clone(), ones]), census)
    };
    for (trips, limit, runs_per_trip) in
        [(0, 4, 1), (1, 1, 2), (9, 1, 6), (37, 3, 7), (64, 64, 3), (1000, 20, 4)]
    {
        let (result, census) = gradient(trips, Some(limit));
        assert_eq!(result, gradient(trips, None).0);
        let (alive, runs) = (census.most_alive.load(Relaxed), census.runs.load(Relaxed));
        assert!(alive <= limit, "{alive} states of {trips} with a limit of {limit}");
        assert!(
            runs <= runs_per_trip * trips as usize,
            "{runs} runs of {trips} with a limit of {limit}"
        );
    }
}

#[test]
fn a_decision_on_floats_is_saved_and_not_made_again() {
    let body = "%p = lt(%a, float64(1)) %b = case(%p) { %c = neg(%a) yield %c } { yield %a }";
    assert_eq!(saved(&looping("%x: float64[]", body)), ["bool[]"]);
}
