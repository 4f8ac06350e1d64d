//! Loops as shaders, through the executor, against the interpreter.

use anabranch_ir::{Datum, Env, Inst, Op, Program, parse};
use anabranch_tensor::{Code, DType, Result, Tensor};
use anabranch_testing::{
    Failures, Options, compare_outcomes, random_program, seeds, small_map_arguments, small_maps,
};

use super::Loop;
use crate::device::tests::gpu;
use crate::{Activity, Executable};

fn run(program: &Program, args: &[Datum], env: &Env) -> (Result<Vec<Datum>>, Activity) {
    let executable = Executable::compile(program, gpu().unwrap()).unwrap();
    (executable.run(args, env), executable.activity())
}

/// Checks results and the words of errors.
fn agreed(program: &Program, args: &[Tensor]) -> Activity {
    let args: Vec<_> = args.iter().cloned().map(Datum::from).collect();
    let (actual, activity) = run(program, &args, &Env::default());
    let expected = anabranch_interp::run(program, args, &Env::default());
    if let Err(difference) = compare_outcomes(&expected, &actual, Failures::Same) {
        panic!("{program}\n{difference:.600}");
    }
    activity
}

/// Whether there is a GPU with 64-bit numbers, which these programs count in.
fn has_gpu() -> bool {
    gpu().is_some_and(|gpu| gpu.features.float64)
}

fn ints(len: usize, element: impl Fn(usize) -> usize) -> Tensor {
    Tensor::vector((0..len).map(|i| element(i) as i32).collect())
}

const COLLATZ: &str = "func main(%n: int64[]) {
  %new = list_new<int32[]>(%n, -1, -1)
  %end, %list, %total = while(0, %new, 5) |%a, %b, %c| { %more = lt(%a, %n) yield %more } |%i, %rows, %sum| {
    %next = add(%i, 1)
    %one, %steps = while(%next, int32(0)) |%d, %e| { %go = ne(%d, 1) yield %go } |%x, %count| {
      %bit = and(%x, 1)
      %odd = eq(%bit, 1)
      %y = case(%odd) { %half = shr(%x, 1) yield %half } { %m = mul(%x, 3) %p = add(%m, 1) yield %p }
      %counted = add(%count, int32(1))
      yield %y, %counted
    }
    %set = list_set(%rows, %i, %steps)
    %wide = cast<int64>(%steps)
    %summed = add(%sum, %wide)
    yield %next, %set, %summed
  }
  %stacked = list_stack<int32>(%list, -1)
  yield %end, %stacked, %total
}";

#[test]
fn a_million_divergent_trips_take_a_thread_each() {
    if !has_gpu() {
        return;
    }
    let successor = |&x: &u64| (x != 1).then(|| if x % 2 == 0 { x / 2 } else { 3 * x + 1 });
    let args = [Tensor::scalar(1_000_000i64).into()];
    let (results, activity) = run(&parse(COLLATZ).unwrap(), &args, &Env::default());
    let results = results.unwrap();
    let steps = results[1].tensor().unwrap().data::<i32>().unwrap();
    for i in (0..steps.len()).step_by(101).chain([837_798]) {
        assert_eq!(
            steps[i] as usize,
            std::iter::successors(Some(i as u64 + 1), successor).count() - 1
        );
    }
    assert_eq!(*results[2].tensor().unwrap(), Tensor::scalar(5 + 131_434_424i64));
    assert!(activity.dispatches < 20 && activity.waits < 5, "{activity:?}");
}

#[test]
fn a_million_trips_in_order_take_one_thread() {
    let text = "func main(%x: float32[2], %n: int32[]) {
      %end, %y, %hash = while(int32(0), %x, int32(7)) |%a, %b, %c| { TEST yield %more } |%i, %v, %h| {
        %next = add(%i, int32(1))
        %w = add(%v, float32[2](1.0, -2.0))
        %m = mul(%h, int32(31))
        %mixed = xor(%m, %i)
        yield %next, %w, %mixed
      }
      yield %end, %y, %hash
    }";
    let hash = (0..1_000_000).fold(7i32, |hash, i| hash.wrapping_mul(31) ^ i);
    let expected =
        [Tensor::scalar(1_000_000), Tensor::vector(vec![1e6f32, -2e6]), Tensor::scalar(hash)];
    for test in ["%more = lt(%a, %n)", "%more = ne(%a, %n)"].iter().filter(|_| has_gpu()) {
        let args = [Tensor::vector(vec![0f32; 2]).into(), expected[0].clone().into()];
        let (results, activity) =
            run(&parse(&text.replace("TEST", test)).unwrap(), &args, &Env::default());
        assert!(results.unwrap().iter().map(|it| it.tensor().unwrap()).eq(&expected));
        assert!(activity.waits < 8, "{} waits", activity.waits);
    }
}

/// Threads stop in a condition's loop, in either branch's and in the loop around them, each at its
/// own time, with values of every width live.
#[test]
fn threads_resume_wherever_they_stopped() {
    let count_down = |name: &str, from: &str, total: &str| {
        "%@k, %@ = while(FROM, TOTAL) |%@a, %@b| { %@go = gt(%@a, int32(0)) yield %@go } |%@c, %@d| {
           %@less = sub(%@c, int32(1))
           %@wide = cast<float64>(%@c)
           %@sum = add(%@d, %@wide)
           yield %@less, %@sum
         }"
        .replace('@', name)
        .replace("FROM", from)
        .replace("TOTAL", total)
    };
    let text = format!(
        "func main(%lens: int32[?], %out: float64[?]) {{
          %end, %all = while(0, %out) |%a, %b| {{ %more = lt(%a, 19) yield %more }} |%i, %rows| {{
            %len = gather<axis=0>(%lens, %i)
            %long = gt(%len, int32(900))
            %big = shl(%i, 40)
            %j, %total = while(int32(0), float64(0)) |%c, %d| {{
              {}
              %always = ge(%p, float64(0))
              %few = lt(%c, int32(3))
              %go = and(%always, %few)
              yield %go
            }} |%round, %acc| {{
              %third = mul(%acc, float64(0.5))
              %which = rem(%len, int32(3))
              %e = case(%which) {{ {} yield %q }} {{ yield %third }} {{ {} %r2 = sub(%r, %third) yield %r2 }}
              %again = add(%round, int32(1))
              yield %again, %e
            }}
            %back = shr(%big, 40)
            %real = cast<float64>(%back)
            %row = select(%long, %total, %real)
            %set = scatter<set, axis=0>(%rows, %i, %row)
            %next = add(%i, 1)
            yield %next, %set
          }}
          yield %all
        }}",
        count_down("p", "%len", "float64(0)"),
        count_down("q", "%len", "%acc"),
        count_down("r", "%len", "float64(1)"),
    );
    if has_gpu() {
        let args = [ints(19, |i| i * i * 5 + i % 4), Tensor::zeros(DType::F64, &[21]).unwrap()];
        assert!(agreed(&parse(&text).unwrap(), &args).dispatches < 60);
    }
}

/// Each trip sums its row of a table as far as `%lens` says, and sets a row of a list.
const RAGGED: &str = "func main(%table: int32[?,100], %lens: int32[?], %first: int64[], %limit: int64[]) {
  %list = list_from_tensor(%lens, -1)
  %end, %all = while(%first, %list) @\"outer\" |%a, %b| { %more = COMPARE(%a, %limit) yield %more } |%i, %rows| {
    %row = gather<axis=0>(%table, %i) @\"row\"
    %len = list_get<int32[]>(%list, %i, -1)
    %j, %sum = while(int32(0), int32(0)) |%c, %d| { %go = lt(%c, %len) yield %go } |%k, %acc| {
      %element = gather<axis=0>(%row, %k) @\"element\"
      %added = add(%acc, %element)
      %after = add(%k, int32(1))
      yield %after, %added
    }
    %fine = ne(%len, int32(77))
    case(%fine) { %never = fail<Aborted, \"unlucky\", shown=1>(%sum) @\"check\" yield } { yield }
    %set = list_set(%rows, %i, %sum)
    %next = add(%i, STEP)
    yield %next, %set
  }
  yield %all
}";

#[test]
fn rows_in_any_order_and_failures_in_the_usual_words() {
    let table = ints(30_000, |i| i % 17).reshaped(&[300, 100]).unwrap();
    let cases = [
        (0i64, 300i64, 1, 0),
        (299, -1, -1, 0),
        (280, 20, -1, 0),
        (7, 7, 1, 0),
        (0, 300, 1, 77),
        (0, 300, 1, 101),
        (0, 301, 1, 0),
    ];
    for (first, limit, step, odd) in cases.into_iter().filter(|_| has_gpu()) {
        let text = RAGGED
            .replace("COMPARE", if step > 0 { "lt" } else { "gt" })
            .replace("STEP", &step.to_string());
        let lens = ints(300, |i| if i == 9 { odd } else { i % 5 });
        let activity = agreed(
            &parse(&text).unwrap(),
            &[table.clone(), lens, Tensor::scalar(first), Tensor::scalar(limit)],
        );
        assert!(odd > 0 || limit > 300 || activity.dispatches < 12, "{activity:?}");
    }
}

#[test]
fn a_map_of_maps_takes_a_thread_for_each_element() {
    let text = "func main(%x: int32[7,90]) {
      %new = list_new<int32[90,2]>(7, -1, -1)
      %end, %all = while(0, %new) |%a, %b| { %more = lt(%a, 7) yield %more } |%i, %rows| {
        %row = gather<axis=0>(%x, %i)
        %scale = cast<int32>(%i)
        %empty = list_new<int32[2]>(90, -1, -1)
        %stop, %own = while(0, %empty) |%c, %d| { %go = lt(%c, 90) yield %go } |%j, %items| {
          %start = gather<axis=0>(%row, %j)
          %zero, %sum = while(%start, int32(0)) |%e, %f| { %left = gt(%e, int32(0)) yield %left } |%k, %total| {
            %less = sub(%k, int32(1))
            %added = add(%total, %scale)
            yield %less, %added
          }
          %pair = mul(%sum, int32[2](1, -1))
          %put = list_set(%items, %j, %pair)
          %after = add(%j, 1)
          yield %after, %put
        }
        %whole = refine<list<int32[2];90>>(%own)
        %stacked = list_stack<int32>(%whole, -1)
        %set = list_set(%rows, %i, %stacked)
        %next = add(%i, 1)
        yield %next, %set
      }
      %result = list_stack<int32>(%all, -1)
      yield %result
    }";
    if has_gpu() {
        let x = ints(630, |i| if i == 200 { 2500 } else { i % 11 }).reshaped(&[7, 90]).unwrap();
        let activity = agreed(&parse(text).unwrap(), &[x]);
        assert!(activity.waits <= 3, "{activity:?}");
    }
}

#[test]
fn a_small_recurrence_keeps_its_tape_without_a_wait() {
    let text = "func main(%xs: float32[200,3], %w: float32[3,3]) {
      %new = list_new<float32[1,3]>(0, -1, -1)
      %end, %h, %tape = while(0, float32[1,3](0.0, 0.0, 0.0), %new) |%a, %b, %c: list<float32[1,3]>| { %more = lt(%a, 200) yield %more } |%i, %state, %rows: list<float32[1,3]>| {
        %back = sub(199, %i)
        %x = gather<axis=0>(%xs, %back)
        %product = matmul(%state, %w)
        %sum = add(%product, %x)
        %y = softmax(%sum)
        %pushed = list_push(%rows, %y)
        %next = add(%i, 1)
        yield %next, %y, %pushed
      }
      %stacked = list_stack<float32>(%tape, -1)
      yield %end, %h, %stacked
    }";
    let ramp = |dims: &[usize]| {
        Tensor::new(dims, (0..dims.iter().product()).map(|i: usize| (i % 7) as f32 / 4.0).collect())
    };
    if has_gpu() {
        let activity =
            agreed(&parse(text).unwrap(), &[ramp(&[200, 3]).unwrap(), ramp(&[3, 3]).unwrap()]);
        assert!(activity.dispatches <= 2 && activity.waits == 1, "{activity:?}");
    }
}

#[test]
fn every_primitive_on_small_tensors_runs_in_one_shader() {
    for program in small_maps().filter(|_| has_gpu()) {
        let [_, valid, invalid] = small_map_arguments()
            .map(|args| Vec::from_iter(args.into_iter().flat_map(Datum::into_tensor)));
        assert!(agreed(&program, &valid).dispatches <= 2, "{program}");
        agreed(&program, &invalid);
    }
}

#[test]
fn a_wide_loop_is_not_one_shader_which_would_take_minutes_to_compile() {
    let text = "func main(%x: float32[64]) {
      %n, %p, %q, %r = while(0, %x, %x, %x) |%j, %d, %e, %f| { %more = lt(%j, 30) yield %more } |%i, %a, %b, %c| {
        %next = add(%i, 1)
        %sum = add(%a, %b)
        yield %next, %b, %c, %sum
      }
      yield %r
    }";
    if has_gpu() {
        assert!(agreed(&parse(text).unwrap(), &[Tensor::vector(vec![1f32; 64])]).dispatches >= 30);
    }
}

#[test]
fn an_endless_loop_can_be_interrupted() {
    let text = "func main(%x: float32[]) {
      %y = while(%x) |%a| { %more = lt(%a, 1.0) yield %more } |%b| { %c = mul(%b, 0.5) yield %c }
      yield %y
    }";
    let stop = std::sync::atomic::AtomicBool::new(false);
    if has_gpu() {
        let (outcome, _) = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(300));
                stop.store(true, std::sync::atomic::Ordering::Relaxed);
            });
            run(
                &parse(text).unwrap(),
                &[Tensor::scalar(0f32).into()],
                &Env { stop: &stop, ..Env::default() },
            )
        });
        assert_eq!(outcome.unwrap_err().code(), Code::Cancelled);
    }
}

/// The program as the body of a loop that goes round once, so that all of it is in one shader.
fn in_a_loop(program: &Program) -> Result<Program> {
    use anabranch_ir::{Builder, Compare, LoopPart, Pass, Rebuilder, Region, rebuild};
    struct Wrap;
    impl<'p> Pass<'p> for Wrap {
        fn insts(
            &mut self,
            r: &mut Rebuilder<'p>,
            b: &mut Builder,
            region: &'p Region,
        ) -> Result<()> {
            let mut inits = vec![b.int(0)];
            for &result in &region.results {
                let ty = r.old.ty(result);
                let zeros = ty
                    .dtype()
                    .zip(ty.fixed_dims())
                    .map(|(dtype, dims)| Tensor::zeros(dtype, &dims));
                let Some(zeros) = zeros else { return Pass::insts(&mut (), r, b, region) };
                inits.push(b.constant(zeros?));
            }
            let (zero, one) = (inits[0], b.int(1));
            let results = b.while_loop(&inits, None, |b, part, carries| match part {
                LoopPart::Cond => Ok([b.compare(Compare::Eq, carries[0], zero)?][..].into()),
                LoopPart::Body => {
                    region.insts.iter().try_for_each(|inst| r.inst(&mut (), b, inst))?;
                    Ok([one].into_iter().chain(r.values(b, &region.results)?).collect())
                }
            })?;
            r.bind(&region.results, &results[1..]);
            Ok(())
        }
    }
    rebuild(program, anabranch_interp::builder(), &mut Wrap)
}

#[test]
fn random_programs_in_one_thread() {
    // Lavapipe takes seconds to compile a longer shader.
    const LONGEST: usize = 30_000;
    use DType::{Bool, F32, F64, I32, I64};
    let (dtypes, sizes) = (&[F32, F32, F32, F64, I32, I64, Bool], Some(&[1, 2, 2, 3][..]));
    let options = Options {
        dtypes,
        sizes,
        dynamic_shapes: false,
        lists: false,
        calls: false,
        variables: false,
        ..Options::default()
    };
    let Some(features) = gpu().map(|gpu| gpu.features).filter(|it| it.float64) else { return };
    let (mut shaders, seeds) = (0, seeds(40));
    for seed in seeds.clone() {
        let sample = random_program(seed, options);
        let program = in_a_loop(&sample.program).unwrap();
        let is_shader = |inst: &Inst| matches!(&inst.op, Op::While(it) if Loop::of(features, &program, it).is_some_and(|it| it.source.0.len() < LONGEST));
        if program.main().body.insts.iter().all(is_shader) {
            println!("seed {seed}");
            agreed(
                &program,
                &Vec::from_iter(sample.args().into_iter().flat_map(Datum::into_tensor)),
            );
            shaders += 1;
        }
    }
    assert!(5 * shaders >= seeds.count(), "only {shaders} programs were one shader");
}
