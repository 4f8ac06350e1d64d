use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_ir::{Datum, Env, Program, Variable, parse};
use anabranch_tensor::{Code, Result, Tensor};
use anabranch_testing::{Failures, Options, check_back_end, compare_outcomes};

use super::{Machine, Resident};
use crate::device::tests::gpu;
use crate::device::{Stream, Workspace};
use crate::{Activity, Executable};

fn run(program: &Program, args: Vec<Datum>) -> (Result<Vec<Datum>>, Activity) {
    let executable = Executable::compile(program, gpu().unwrap()).unwrap();
    (executable.run(&args, &Env::default()), executable.activity())
}

/// Runs a program on the GPU and in the interpreter, which must agree to the word.
fn agreed(text: &str, args: &[Tensor]) -> Option<(Result<Vec<Datum>>, Activity)> {
    gpu()?;
    let program = parse(text).unwrap();
    let args: Vec<Datum> = args.iter().cloned().map(Datum::from).collect();
    let expected = anabranch_interp::run(&program, args.clone(), &Env::default());
    let (actual, activity) = run(&program, args);
    compare_outcomes(&expected, &actual, Failures::MayBePruned).unwrap();
    let words = |outcome: &Result<_>| outcome.as_ref().err().map(ToString::to_string);
    assert_eq!(words(&actual), words(&expected));
    Some((actual, activity))
}

fn ramp(dims: &[usize]) -> Tensor {
    let elements = (0..dims.iter().product()).map(|i: usize| (i * 7 % 13) as f32 / 8.0 - 0.75);
    Tensor::new(dims, elements.collect()).unwrap()
}

#[test]
fn random_programs_agree_with_the_interpreter() {
    if gpu().is_some() {
        let back_end = |program: &Program, args| run(program, args).0;
        check_back_end(60, Options::default(), Failures::MayBePruned, &back_end);
    }
}

/// Counts up in every element until their maximum reaches a limit, with `step` in the body.
fn counting(step: &str) -> String {
    format!(
        "func main(%x: float32[500], %limit: float32[], %table: float32[50,500]) {{
          %n, %y, %t = while(0, %x, %table) @\"loop\" |%v, %a, %u| {{
            %top = reduce<max, axes=[0]>(%a)
            %go = lt(%top, %limit)
            yield %go
          }} |%i, %b, %rows| {{
            %next = add(%i, 1)
            %c = add(%b, 1.0)
            %peak = reduce<max, axes=[0]>(%c)
            {step}
            yield %next, %c, %out
          }}
          yield %n, %y, %t
        }}"
    )
}

fn count_to(limit: f32, step: &str) -> Option<(Result<Vec<Datum>>, Activity)> {
    agreed(&counting(step), &[ramp(&[500]), Tensor::scalar(limit), ramp(&[50, 500])])
}

const SET_ROW: &str = "%row = reshape(%c, [1, 500])
    %out = update_slice<set, axis=0>(%rows, %row, %i) @\"write\"";

#[test]
fn a_loop_on_a_device_predicate_ends_on_the_right_trip_after_few_waits() {
    for trips in [0, 1, 4, 5, 6, 1000] {
        let Some((results, activity)) = count_to(trips as f32, "%out = watch(%rows)") else {
            return;
        };
        assert_eq!(results.unwrap()[0].tensor().unwrap().item::<i64>().unwrap(), trips);
        assert!(activity.waits <= 25, "{} waits", activity.waits);
    }
}

#[test]
fn a_failure_counts_only_on_a_trip_that_runs() {
    let Some((results, _)) = count_to(50.0, SET_ROW) else { return };
    assert!(results.is_ok());
    assert_eq!(count_to(51.0, SET_ROW).unwrap().0.unwrap_err().node(), Some("write"));
}

#[test]
fn a_branch_in_a_loop_takes_no_wait_and_updates_in_place() {
    let step = format!(
        "%phase = floor_mod(%peak, 3.0)
        %odd = gt(%phase, 1.0)
        %out = case(%odd) {{ yield %rows }} {{ {} yield %set }}",
        SET_ROW.replace("%out", "%set")
    );
    let Some((_, branching)) = count_to(45.0, &step) else { return };
    assert!(branching.waits <= 12, "{} waits", branching.waits);
    let gated = branching.sites.iter().find(|site| site.op.starts_with("update_slice")).unwrap();
    assert!(branching.dispatches <= 8 * gated.on_gpu, "{branching:?}");
}

#[test]
fn an_assertion_moves_its_data_only_when_it_fails() {
    let step = "%out = watch(%rows)
        %fine = lt(%peak, 300.0)
        case(%fine) { %never = fail<InvalidArgument, \"too high\", shown=2>(%c) @\"check\" yield } { yield }";
    let Some((_, passing)) = count_to(200.0, step) else { return };
    let moved = passing.sites.iter().filter(|site| site.origin.name() == Some("check"));
    assert_eq!(moved.map(|site| site.downloads.bytes).sum::<u64>(), 0);
    assert!(passing.waits <= 20, "{} waits", passing.waits);
    let error = count_to(400.0, step).unwrap().0.unwrap_err();
    assert_eq!((error.code(), error.node()), (Code::InvalidArgument, Some("check")));
}

#[test]
fn an_index_from_the_device_is_checked_there() {
    let step = "%at = cast<int32>(%peak)
        %row = gather<axis=0>(%rows, %at) @\"read\"
        %out = add(%rows, %row)";
    let Some((results, activity)) = count_to(20.0, step) else { return };
    assert!(results.is_ok() && activity.waits <= 8, "{} waits", activity.waits);
    assert_eq!(count_to(60.0, step).unwrap().0.unwrap_err().node(), Some("read"));
}

#[test]
fn products_of_every_tiling_agree() {
    // Direct with 32, 8 and 1 lanes, several shares, and the three staged tiles with ragged edges.
    let sizes = [[1, 200, 90], [30, 70, 99], [90, 5, 400], [2, 70_000, 3], [33, 1100, 70]];
    for [m, k, n] in sizes.into_iter().chain([[700, 17, 765], [1500, 9, 1401]]) {
        for (name, a, b) in [("matmul", [m, k], [k, n]), ("matmul_tt", [k, m], [n, k])] {
            let text = format!(
                "func main(%a: float32{a:?}, %b: float32{b:?}) {{ %c = {name}(%a, %b) yield %c }}"
            );
            agreed(&text, &[ramp(&a), ramp(&b)]);
        }
    }
}

#[test]
fn convolutions_and_their_gradients_agree() {
    for (image, filter) in [([2, 7, 6, 4], [3, 2, 2, 6]), ([2, 31, 30, 16], [3, 3, 16, 40])] {
        let spec = "<strides=[2, 1], dilations=[1, 2], same>";
        let text = format!(
            "func main(%x: float32{image:?}, %w: float32{filter:?}) {{
              %y = conv{spec}(%x, %w)
              %dx = conv_image_grad{spec}(%y, %w, {image:?})
              %dw = conv_filter_grad{spec}(%x, %y, {filter:?})
              yield %y, %dx, %dw
            }}"
        );
        agreed(&text, &[ramp(&image), ramp(&filter)]);
    }
}

#[test]
fn rows_that_a_counted_loop_sets_are_copied_together() {
    let text = "func main(%x: float32[1,500], %table: float32[300,500]) {
      %n, %y, %t = while(0, %x, %table) |%j, %a, %u| {
        %go = lt(%j, 600)
        yield %go
      } |%i, %b, %rows| {
        %next = add(%i, 1)
        %c = add(%b, 1.0)
        %at = floor_mod(%i, 300)
        %out = update_slice<set, axis=0>(%rows, %c, %at)
        yield %next, %c, %out
      }
      %total = reduce<sum, axes=[0]>(%t)
      yield %total
    }";
    let Some((_, activity)) = agreed(text, &[ramp(&[1, 500]), ramp(&[300, 500])]) else { return };
    assert!(activity.dispatches < 610, "{} dispatches", activity.dispatches);
}

#[test]
fn a_list_of_small_parts_does_not_keep_their_wholes() {
    let text = "func main(%x: float32[4096,2], %w: float32[2,2]) {
      %empty: list<never;0> = list_new<never>(0, [2], -1)
      %n, %y, %all: list<float32[2]> = while(0, %x, %empty) |%j, %a, %u: list<float32[2]>| {
        %go = lt(%j, 100)
        yield %go
      } |%i, %b, %parts: list<float32[2]>| {
        %next = add(%i, 1)
        %c = matmul(%b, %w)
        %part = gather<axis=0>(%c, 3)
        %more: list<float32[2]> = list_push(%parts, %part)
        yield %next, %c, %more
      }
      yield %all
    }";
    let (Some(gpu), env) = (gpu(), Env::default()) else { return };
    let executable = Executable::compile(&parse(text).unwrap(), gpu.clone()).unwrap();
    let (mut workspace, mut resident) = (Workspace::new(gpu).unwrap(), Resident::default());
    let mut machine = Machine::new(&executable, Stream::new(&mut workspace, env), &mut resident);
    let args = [ramp(&[4096, 2]), ramp(&[2, 2])].map(|it| Datum::from(it).into());
    let _list = machine.call(executable.program.entry, args.into_iter().collect(), env).unwrap();
    assert!(machine.stream.bytes_in_use() < 4 * 4096 * 2, "{}", machine.stream.bytes_in_use());
}

#[test]
fn a_run_that_is_stopped_during_a_wait_keeps_what_it_wrote() {
    let text = "func main(%v: variable<float32[]>, %x: float32[400,400]) {
      %top = reduce<max, axes=[0, 1]>(%x)
      write(%v, %top)
      %y = while(%x) |%a| {
        %peak = reduce<max, axes=[0, 1]>(%a)
        %go = lt(%peak, 2.0)
        yield %go
      } |%b| {
        %c = matmul(%b, %b)
        %d = tanh(%c)
        yield %d
      }
      yield %y
    }";
    let Some(gpu) = gpu() else { return };
    let executable = Executable::compile(&parse(text).unwrap(), gpu).unwrap();
    let (variable, stop) = (Arc::new(Variable::new("v", None)), AtomicBool::new(false));
    let args = [Datum::Variable(variable.clone()), ramp(&[400, 400]).into()];
    let error = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(700));
            stop.store(true, Ordering::Relaxed);
        });
        executable.run(&args, &Env { stop: &stop, ..Env::default() }).unwrap_err()
    });
    assert_eq!(error.code(), Code::Cancelled);
    assert_eq!(variable.read().unwrap().tensor().unwrap().item::<f32>().unwrap(), 0.75);
}

#[test]
fn a_large_variable_stays_on_the_card_until_the_host_reads_it() {
    let text = "func main(%v: variable<float32[500]>) {
      %old = read(%v)
      %new = add(%old, 1.0)
      write(%v, %new)
      yield
    }";
    let Some(gpu) = gpu() else { return };
    let both = [0, 1].map(|_| Executable::compile(&parse(text).unwrap(), gpu.clone()).unwrap());
    let variable = Arc::new(Variable::new("v", Some(Tensor::vector(vec![0f32; 500]).into())));
    let step =
        |which: usize| both[which].run(&[Datum::Variable(variable.clone())], &Env::default());
    [0, 0, 1, 0, 1, 1].into_iter().for_each(|which| _ = step(which).unwrap());
    let sites = Vec::from_iter(both.iter().flat_map(|it| it.activity().sites));
    let moved: u64 = sites.iter().map(|it| it.uploads.bytes + it.downloads.bytes).sum();
    assert!(moved < 2 * 2000 && variable.remote().is_some(), "{moved} bytes");
    assert_eq!(variable.read().unwrap().tensor().unwrap(), &Tensor::vector(vec![6f32; 500]));
    variable.write(Tensor::vector(vec![-1f32; 500]).into()).unwrap();
    step(1).unwrap();
    assert_eq!(variable.read().unwrap().tensor().unwrap(), &Tensor::vector(vec![0f32; 500]));
}
