//! Counts of what a call asks of the system allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anabranch_ir::{Datum, Env, Variable, parse};
use anabranch_tensor::{Code, DType, Tensor};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A program that runs `body` on the carry `%x`, which starts as `%init`, `%n` times.
fn repeated(setup: &str, carry: &str, body: &str) -> String {
    format!(
        "func main(%n: int64[], %w: float32[40,40]) -> ({carry}) {{
          {setup}
          %last: int64[], %y: {carry} = while(0, %init) |%j: int64[], %unused: {carry}| {{
            %go: bool[] = lt(%j, %n)
            yield %go
          }} |%i: int64[], %x: {carry}| {{
            {body}
            %following: int64[] = add(%i, 1)
            yield %following, %next
          }}
          yield %y
        }}"
    )
}

/// Asserts that, once warm, a call of many trips allocates no more than a call of few.
fn assert_trips_do_not_allocate(text: &str) {
    let executable = crate::compile(&parse(text).unwrap()).unwrap();
    let weights = Datum::from(Tensor::new(&[40, 40], vec![0.01f32; 1600]).unwrap());
    let count = |trips: i64| {
        let args = [Tensor::scalar(trips).into(), weights.clone()];
        let before = ALLOCATIONS.get();
        executable.run(&args, &Env::default()).unwrap();
        ALLOCATIONS.get() - before
    };
    count(500);
    // A result that grows is large after either, and so is handed over in the same way.
    assert_eq!(count(500), count(150));
}

#[test]
fn products_and_slices_reuse_their_blocks() {
    let body = "%p: float32[3,40] = matmul(%x, %w)
        %left: float32[3,10] = slice<axis=1>(%p, 0, 10)
        %right: float32[3,30] = slice<axis=1>(%p, 10, 30)
        %next: float32[3,40] = concat<axis=1>(%right, %left)";
    let setup = "%init: float32[3,40] = slice<axis=0>(%w, 0, 3)";
    assert_trips_do_not_allocate(&repeated(setup, "float32[3,40]", body));
}

#[test]
fn a_value_that_grows_reuses_its_blocks() {
    let body = "%row: float32[1,40] = slice<axis=0>(%w, 2, 1)
        %next: float32[?,40] = concat<axis=0>(%x, %row)";
    let setup = "%init: float32[1,40] = slice<axis=0>(%w, 0, 1)";
    assert_trips_do_not_allocate(&repeated(setup, "float32[?,40]", body));
}

#[test]
fn a_table_is_updated_in_place_even_inside_a_branch() {
    let body = "%k: int64[] = floor_mod(%i, 40)
        %row: float32[40] = gather<axis=0>(%x, %k)
        %late: bool[] = ge(%k, 20)
        %next: float32[40,40] = case(%late) {
          %updated: float32[40,40] = scatter<add, axis=0>(%x, 0, %row)
          yield %updated
        } {
          yield %x
        }";
    let text = repeated("%init: float32[40,40] = transpose<[1, 0]>(%w)", "float32[40,40]", body);
    assert_trips_do_not_allocate(&text);
    // On a thread with a new pool: the table, the row and the two arguments.
    let blocks = std::thread::spawn(move || {
        let args = [
            Tensor::scalar(80i64).into(),
            Tensor::new(&[40, 40], vec![0f32; 1600]).unwrap().into(),
        ];
        crate::compile(&parse(&text).unwrap()).unwrap().run(&args, &Env::default()).unwrap();
        anabranch_cpu::blocks_allocated()
    });
    assert_eq!(blocks.join().unwrap(), 4);
}

#[test]
fn an_absurd_size_is_refused_and_the_pool_recovers() {
    let text = "func main(%n: int64[1]) -> (float64[?]) {
        %x: float64[?] = broadcast(float64(1.0), %n)
        yield %x
    }";
    let executable = crate::compile(&parse(text).unwrap()).unwrap();
    let run = |n: i64| executable.run(&[Tensor::vector(vec![n]).into()], &Env::default());
    for n in [1 << 45, i64::MAX] {
        assert_eq!(run(n).unwrap_err().code(), Code::ResourceExhausted);
    }
    assert_eq!(run(2).unwrap()[0].tensor().unwrap(), &Tensor::vector(vec![1.0f64; 2]));
}

#[test]
fn a_list_in_a_loop_keeps_its_promised_element_shape() {
    let setup = "%init: list<never;0> = list_new<never>(0, [-1, 7], -1)";
    let body = "%next: list<float32[40,40]> = list_push(%x, %w)";
    let program = parse(&repeated(setup, "list<float32[40,40]>", body)).unwrap();
    let args =
        [Tensor::scalar(2i64), Tensor::new(&[40, 40], vec![0f32; 1600]).unwrap()].map(Datum::from);
    let expected = anabranch_interp::run(&program, args.to_vec(), &Env::default()).unwrap_err();
    assert_eq!(
        crate::compile(&program).unwrap().run(&args, &Env::default()).unwrap_err(),
        expected
    );
}

#[test]
fn a_list_in_a_loop_keeps_its_limit() {
    let body = "%next: list<float32[40,40]> = list_push(%x, %w)";
    for limit in ["3", "%limit"] {
        let setup = format!(
            "%limit: int64[] = min(%n, 3)
            %init: list<never;0> = list_new<never>(0, -1, {limit})"
        );
        let text = repeated(&setup, "list<float32[40,40]>", body);
        let program = parse(&text).unwrap();
        let executable = crate::compile(&program).unwrap();
        let weights = Tensor::new(&[40, 40], vec![0f32; 1600]).unwrap();
        let args = |trips: i64| [Tensor::scalar(trips), weights.clone()].map(Datum::from);
        executable.run(&args(3), &Env::default()).unwrap();
        let expected = anabranch_interp::run(&program, args(4).to_vec(), &Env::default());
        assert_eq!(executable.run(&args(4), &Env::default()).unwrap_err(), expected.unwrap_err());
    }
}

#[test]
fn rows_of_a_variable_are_updated_without_copying_it() {
    let text = "func main(%n: int64[], %v: variable<float32[10000,40]>) -> (float32[40]) {
      %ones: float32[40] = broadcast(float32(1.0), [40])
      %last: int64[], %y: float32[40] = while(0, %ones) |%j: int64[], %unused: float32[40]| {
        %go: bool[] = lt(%j, %n)
        yield %go
      } |%i: int64[], %x: float32[40]| {
        %old: float32[10000,40] = read(%v)
        %row: float32[40] = gather<axis=0>(%old, %i)
        %following: int64[] = add(%i, 1)
        %new: float32[10000,40] = scatter<add, axis=0>(%old, %following, %x)
        write(%v, %new)
        %next: float32[40] = add(%row, %ones)
        yield %following, %next
      }
      yield %y
    }";
    let program = parse(text).unwrap();
    let executable = crate::compile(&program).unwrap();
    let fresh = |trips: i64| {
        let zeros = Tensor::zeros(DType::F32, &[10_000, 40]).unwrap();
        [
            Tensor::scalar(trips).into(),
            Datum::Variable(Variable::new("v", Some(zeros.into())).into()),
        ]
    };
    let content =
        |args: &[Datum]| args[1].variable().unwrap().read().unwrap().into_tensor().unwrap();
    let (ours, theirs, before) = (fresh(20), fresh(20), BYTES.get());
    executable.run(&ours, &Env::default()).unwrap();
    executable.run(&ours, &Env::default()).unwrap();
    assert!(BYTES.get() - before < 10_000 * 40, "the variable was copied");
    for _ in 0..2 {
        anabranch_interp::run(&program, theirs.to_vec(), &Env::default()).unwrap();
    }
    assert_eq!(content(&ours), content(&theirs));

    let too_far = fresh(10_000);
    let error = executable.run(&too_far, &Env::default()).unwrap_err();
    assert!(error.message().contains("10000 is out of range"), "{error}");
    assert_eq!(content(&too_far).dims(), [10_000, 40]);
}
