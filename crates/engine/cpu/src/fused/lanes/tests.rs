//! Random independent loops run in lanes, with the interpreter's results and errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_ir::{
    Binary, Builder, Compare, Datum, Env, LoopPart, Op, Prim, Program, Reduction, Type, Unary,
    Value, Values, parse,
};
use anabranch_team::Team;
use anabranch_tensor::{Code, DType, Result, Tensor, err};
use anabranch_testing::{Failures, compare_outcomes, seeds, small_map_arguments, small_maps};
use fastrand::Rng;
use smallvec::smallvec;

use super::LaneLoop;
use crate::Executable;

const DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::I32, DType::I64];
const TABLE: usize = 90;

/// Builds a trip's body from operations that round alike in every engine.
struct Generator {
    rng: Rng,
    /// A `float32[TABLE,2]` from outside the loop.
    table: Value,
    may_fail: bool,
}

impl Generator {
    fn pick(&mut self, b: &mut Builder, scope: &[Value], dtype: DType) -> Result<Value> {
        match self.rng.u8(..5) {
            0 => b.number(dtype, self.rng.i8(-3..9).into()),
            _ => b.cast(scope[self.rng.usize(..scope.len())], dtype),
        }
    }

    fn modulo(&mut self, b: &mut Builder, scope: &[Value], n: usize) -> Result<Value> {
        let (x, n) = (self.pick(b, scope, DType::I32)?, b.number(DType::I32, n as f64)?);
        b.binary(Binary::FloorMod, x, n)
    }

    fn scalar(&mut self, b: &mut Builder, scope: &[Value], depth: usize) -> Result<Value> {
        use Binary::*;
        let dtype = DTYPES[self.rng.usize(..4)];
        let (x, y) = (self.pick(b, scope, dtype)?, self.pick(b, scope, dtype)?);
        let test = b.compare(Compare::ALL[self.rng.usize(..6)], x, y)?;
        let fails = self.may_fail && self.rng.u8(..4) == 0;
        match self.rng.u8(..9) {
            0 if depth < 3 => {
                let selector = if self.rng.bool() { test } else { self.modulo(b, scope, 4)? };
                let branches = if selector == test { 2 } else { 3 };
                Ok(b.case(selector, branches, 1, |b, _| self.block(b, scope, depth, dtype))?[0])
            }
            1 if depth < 2 => {
                let (trips, one) = (self.modulo(b, scope, 6)?, b.number(DType::I32, 1.0)?);
                let results = b.while_loop(&[trips, x], None, |b, part, carries| match part {
                    LoopPart::Cond => b.emit(Prim::Compare(Compare::Gt), &[carries[0], one]),
                    LoopPart::Body => {
                        let next = self.block(b, &[scope, carries].concat(), depth, dtype)?[0];
                        Ok(smallvec![b.sub(carries[0], one)?, next])
                    }
                })?;
                Ok(results[1])
            }
            2 => {
                let index = self.modulo(b, scope, TABLE + usize::from(fails))?;
                let (row, scale) = (b.gather(self.table, index, 0)?, b.cast(x, DType::F32)?);
                let scaled = b.mul(row, scale)?;
                if self.rng.bool() {
                    return b.reduce(Reduction::Max, scaled, &[0]);
                }
                let column = self.modulo(b, scope, 2 + usize::from(fails))?;
                b.gather(scaled, column, 0)
            }
            3 if dtype.is_integer() => {
                let odd = b.number(dtype, 1.0)?;
                let divisor = if fails { y } else { b.binary(Or, y, odd)? };
                b.binary([Div, Rem, FloorDiv, FloorMod][self.rng.usize(..4)], x, divisor)
            }
            4 if fails => b.require(test, err!(Aborted, "refused"), &[x]).map(|()| x),
            5 => b.select(test, x, y),
            6 => b.unary([Unary::Neg, Unary::Abs, Unary::Sign][self.rng.usize(..3)], x),
            _ => b.binary([Add, Sub, Mul, Max, Min][self.rng.usize(..5)], x, y),
        }
    }

    fn block(
        &mut self,
        b: &mut Builder,
        scope: &[Value],
        depth: usize,
        dtype: DType,
    ) -> Result<Values> {
        let mut scope = scope.to_vec();
        for _ in 0..self.rng.usize(1..9 >> depth.min(2)) {
            scope.push(self.scalar(b, &scope, depth + 1)?);
        }
        Ok(smallvec![b.cast(scope[scope.len() - 1], dtype)?])
    }
}

/// A loop up to its first argument that fills a list, of scalars or pairs, and keeps a sum.
fn random_loop(seed: u64) -> Result<Program> {
    let (mut rng, mut b) = (Rng::with_seed(seed), anabranch_interp::builder());
    let args = b.begin_function(&[Type::scalar(DType::I64), Type::fixed(DType::F32, &[TABLE, 2])]);
    let dtype = [DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool][rng.usize(..5)];
    let dims: &[usize] = if rng.bool() { &[] } else { &[2] };
    let inits = [b.list_new(Type::fixed(dtype, dims), args[0])?, b.int(5)];
    let mut generator = Generator { may_fail: rng.u8(..3) == 0, rng, table: args[1] };
    let results = b.counted_loop(args[0], &inits, None, |b, trip, carries| {
        let mut row = generator.block(b, &[trip, trip, args[0]], 0, dtype)?[0];
        if !dims.is_empty() {
            let pair = [row, b.cast(trip, dtype)?].map(|it| b.reshape_to(it, &[1]).unwrap());
            row = b.concat(&pair, 0)?;
        }
        let term = generator.block(b, &[trip], 0, DType::I64)?[0];
        Ok(smallvec![b.prim(Prim::ListSet, &[carries[0], trip, row])?, b.add(carries[1], term)?])
    })?;
    let main = b.end_function("main", &results);
    b.finish(main)
}

fn compile_in_lanes(program: &Program) -> Executable {
    let Some(Op::While(repeat)) =
        program.walk().map(|it| &it.op).find(|it| matches!(it, Op::While(_)))
    else {
        panic!("no loop in {program}")
    };
    let row_len = |value: Value| match program.ty(value) {
        Type::List { element, .. } => element.element_count(),
        ty => Some(ty.fixed_dims()?.iter().skip(1).product()),
    };
    let in_lanes = LaneLoop::new(program, repeat, &row_len).is_ok();
    assert!(in_lanes, "{program}");
    Executable::compile(program, Arc::new(Team::new(2))).unwrap()
}

#[test]
fn random_loops_match_the_interpreter() {
    let table = (0..2 * TABLE).map(|i| (i * 37 % 23) as f32 * 0.75 - 6.0).collect();
    let table = Datum::from(Tensor::new(&[TABLE, 2], table).unwrap());
    for seed in seeds(40) {
        let program = random_loop(seed).unwrap();
        let executable = compile_in_lanes(&program);
        for trips in [0i64, 5, 16, 131] {
            let args = vec![Tensor::scalar(trips).into(), table.clone()];
            let actual = executable.run(&args, &Env::default());
            let expected = anabranch_interp::run(&program, args, &Env::default());
            if let Err(difference) = compare_outcomes(&expected, &actual, Failures::Same) {
                panic!("{program}\nANABRANCH_SEEDS={seed}, {trips} trips: {difference}");
            }
        }
    }
}

/// Three trips are too few for lanes, so they test the ordinary loop's registers.
#[test]
fn every_primitive_on_small_tensors_runs_in_lanes() {
    for program in small_maps() {
        let executable = compile_in_lanes(&program);
        for args in small_map_arguments() {
            let actual = executable.run(&args, &Env::default());
            let expected = anabranch_interp::run(&program, args, &Env::default());
            if let Err(difference) = compare_outcomes(&expected, &actual, Failures::Same) {
                panic!("{program}\n{difference}");
            }
        }
    }
}

/// Each trip adds up rows of `%table` at `INDEX`, in a loop of its own length.
const SUMS_ROWS: &str =
    "func main(%table: int64[90,2], %flat: int64[90], %from: T[], %n: T[]) -> (int64[]) {
  %end, %total = while(T(0), 0) |%a, %b| {
    %more = lt(%a, %n)
    yield %more
  } |%i, %sum| {
    %limit = add(%from, %i)
    %last, %unused, %term = while(%from, T(0), 0) |%c, %d, %e| {
      %go = lt(%c, %limit)
      yield %go
    } |%k, %before, %part| {
      %is_negative = lt(%k, T(0))
      %from_end = add(%k, T(90))
      %wrapped = select(%is_negative, %from_end, %k)
      %at = INDEX
      %row = gather<axis=0>(%table, %at)
      %best = reduce<max, axes=[0]>(%row)
      %element = gather<axis=0>(%flat, %at)
      %product = mul(%best, %element)
      %tripled = mul(%part, 3)
      %mixed = add(%tripled, %product)
      %after = add(%k, T(1))
      yield %after, %k, %mixed
    }
    %next = add(%i, T(1))
    %new = add(%sum, %term)
    yield %next, %new
  }
  yield %total
}";

#[test]
fn an_index_that_all_lanes_share_reads_and_fails_as_a_gather_would() {
    let numbers = |len: i64| Vec::from_iter((0..len).map(|it| it * 37 % 101));
    let tables = [Tensor::new(&[90, 2], numbers(180)).unwrap(), Tensor::vector(numbers(90))];
    let indices = [
        "add(%k, T(0))",
        "max(%before, T(1))",
        "min(%wrapped, T(90))",
        "mul(%k, %k)",
        "add(%k, %i)",
        "sub(%i, %k)",
        "sub(%k, %i)",
        "floor_mod(%limit, T(90))",
        "floor_mod(%limit, %n)",
        "select(%is_negative, %k, %limit)",
    ];
    for (index, dtype) in indices.iter().flat_map(|it| [(it, "int32"), (it, "int64")]) {
        let text = SUMS_ROWS.replace("INDEX", index).replace('T', dtype);
        let program = parse(&text).unwrap();
        let executable = compile_in_lanes(&program);
        for range in [[0, 9], [0, 40], [-20, 21], [50, 41], [50, 42], [65536, 8], [-95, 30]] {
            let scalar = |n: i32| match dtype {
                "int32" => Tensor::scalar(n),
                _ => Tensor::scalar(i64::from(n)),
            };
            let args = Vec::from_iter(
                [tables.clone(), range.map(scalar)].concat().into_iter().map(Datum::from),
            );
            let actual = executable.run(&args, &Env::default());
            let expected = anabranch_interp::run(&program, args, &Env::default());
            if let Err(difference) = compare_outcomes(&expected, &actual, Failures::Same) {
                panic!("{index} of {dtype} on {range:?}: {difference}");
            }
        }
    }
}

/// Trip 3 never ends, and the trip that the argument names divides by zero after its inner loop.
const HANGS_OR_FAILS: &str = "func main(%bad: int64[]) -> (int64[]) {
  %end: int64[], %total: int64[] = while(0, 0) |%a: int64[], %b: int64[]| {
    %more: bool[] = lt(%a, 40)
    yield %more
  } |%i: int64[], %sum: int64[]| {
    %same: int64[] = while(%i) |%c: int64[]| {
      %stuck: bool[] = eq(%c, 3)
      yield %stuck
    } |%d: int64[]| {
      yield %d
    }
    %distance: int64[] = sub(%same, %bad)
    %term: int64[] = div(100, %distance)
    %next: int64[] = add(%i, 1)
    %new: int64[] = add(%sum, %term)
    yield %next, %new
  }
  yield %total
}";

#[test]
fn a_trip_after_a_failure_cannot_hang() {
    let executable = compile_in_lanes(&parse(HANGS_OR_FAILS).unwrap());
    let error = executable.run(&[Tensor::scalar(1i64).into()], &Env::default()).unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument);
}

#[test]
fn an_endless_trip_can_be_interrupted() {
    let text = HANGS_OR_FAILS.replace("div(100", "mul(100");
    let (executable, stop) = (compile_in_lanes(&parse(&text).unwrap()), AtomicBool::new(false));
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(30));
            stop.store(true, Ordering::Relaxed);
        });
        executable.run(&[Tensor::scalar(1i64).into()], &Env { stop: &stop, ..Env::default() })
    });
    assert_eq!(outcome.unwrap_err().code(), Code::Cancelled);
}
