//! Loops over single elements, which are rewritten in several ways, against the interpreter.

use anabranch_ir::{Datum, Env, Op, Program, parse};
use anabranch_plan::{Ranges, vectorize};
use anabranch_tensor::Tensor;

/// A loop from `%start` to `%stop` whose `body` turns `%y` into `%next`. Both of its results start
/// as `%x`, so an update in place of the wrong buffer shows.
fn sweep(body: &str) -> Program {
    let text = format!(
        "func main(%x: int64[?], %start: int64[], %stop: int64[]) -> (int64[?], int64[?]) {{
          %last, %z = while(%start, %x) |%j, %unused| {{
            %go = lt(%j, %stop)
            yield %go
          }} |%i, %y| {{
            %before = sub(%i, 1)
            %after = add(%i, 1)
            {body}
            yield %after, %next
          }}
          yield %z, %x
        }}"
    );
    parse(&text).unwrap()
}

fn agrees(body: &str) {
    agrees_on(&sweep(body), &[(1, 99), (1, 5), (0, 99), (1, 101), (200, 0), (-9, 60)]);
}

fn agrees_on(program: &Program, ranges: &[(i64, i64)]) {
    let compiled = super::compile(program).unwrap();
    let x = Tensor::vector((0..100).map(|it| (it * 37 % 101 - 50) * 987_654_321_i64).collect());
    for &(start, stop) in ranges {
        let args = [x.clone(), Tensor::scalar(start), Tensor::scalar(stop)].map(Datum::from);
        let [ours, theirs] = [
            compiled.run(&args, &Env::default()),
            anabranch_interp::run(program, args.to_vec(), &Env::default()),
        ]
        .map(|outcome| {
            let tensors =
                |all: Vec<Datum>| Vec::from_iter(all.iter().map(|it| it.tensor().unwrap().clone()));
            outcome.map(tensors).map_err(|error| error.to_string())
        });
        assert_eq!(ours, theirs, "{program} on {start} and {stop}");
    }
}

#[test]
fn a_stencil_runs_on_slices_or_fails_on_its_trip() {
    agrees(
        "%a = gather<axis=0>(%x, %after)
         %b = gather<axis=0>(%y, %i)
         %sum = add(%a, %b)
         %shifted = add(%sum, %i)
         %next = scatter<set, axis=0>(%y, %i, %shifted)",
    );
}

#[test]
fn a_recurrence_reads_what_the_last_trip_wrote() {
    agrees(
        "%a = gather<axis=0>(%y, %before)
         %b = floor_div(%a, 7)
         %c = floor_mod(%a, 1000003)
         %sum = sub(%c, %b)
         %next = scatter<set, axis=0>(%y, %i, %sum)",
    );
}

#[test]
fn a_write_that_may_hit_the_same_element_is_seen() {
    agrees(
        "%a = gather<axis=0>(%y, %before)
         %b = add(%a, 1)
         %w = scatter<set, axis=0>(%y, %i, %b)
         %next = scatter<set, axis=0>(%w, 50, %i)",
    );
}

#[test]
fn a_version_that_is_read_after_its_update_keeps_its_elements() {
    agrees(
        "%w = scatter<set, axis=0>(%y, %i, %i)
         %old = gather<axis=0>(%y, %i)
         %next = scatter<set, axis=0>(%w, %before, %old)",
    );
}

#[test]
fn a_negative_index_is_wrapped_and_then_checked() {
    agrees(
        "%is_negative = lt(%i, 0)
         %wrapped = add(%i, 7)
         %at = select(%is_negative, %wrapped, %i)
         %next = scatter<add, axis=0>(%y, %at, %i)",
    );
}

/// Two vectors are updated, and the second from the first, before or after its write.
#[test]
fn a_read_of_an_updated_vector_sees_just_the_writes_before_it() {
    let reads = ["add(%i, 0)", "add(%i, 1)", "add(%i, %gap)", "sub(%i, %gap)", "add(%gap, 0)"];
    for (at, version) in reads.iter().flat_map(|it| [(it, "%u"), (it, "%new_u")]) {
        let text = format!(
            "func main(%x: int64[?], %gap: int64[], %stop: int64[]) -> (int64[?], int64[?]) {{
              %last, %first, %second = while(40, %x, %x) |%j, %p, %q| {{
                %go = lt(%j, %stop)
                yield %go
              }} |%i, %u, %v| {{
                %at = {at}
                %a = gather<axis=0>(%u, %i)
                %b = mul(%a, 3)
                %new_u = scatter<set, axis=0>(%u, %i, %b)
                %c = gather<axis=0>({version}, %at)
                %new_v = scatter<set, axis=0>(%v, %i, %c)
                %after = add(%i, 1)
                yield %after, %new_u, %new_v
              }}
              yield %first, %second
            }}"
        );
        let gaps = [0, 1, 34, 35, 36, 39, 40, 41, 74, 75];
        agrees_on(&parse(&text).unwrap(), &gaps.map(|gap| (gap, 75)));
    }
}

#[test]
fn strided_indices_are_checked_before_the_loop_or_on_their_trip() {
    let strides = ["3", "-1", "%start", "%stop", "4611686018427387904"];
    for (stride, offset) in strides.iter().flat_map(|it| [(it, "0"), (it, "99")]) {
        let program = sweep(&format!(
            "%steps = sub(%i, %start)
             %scaled = mul(%steps, {stride})
             %at = add(%scaled, {offset})
             %a = gather<axis=0>(%y, %at)
             %b = gather<axis=0>(%x, %after)
             %sum = add(%a, %b)
             %next = scatter<add, axis=0>(%y, %i, %sum)"
        ));
        assert!(is_guarded(&program), "{program}");
        agrees_on(
            &program,
            &[(0, 5), (0, 34), (0, 35), (2, 52), (2, 53), (1, 99), (1, 100), (-1, 9)],
        );
    }
}

fn is_guarded(program: &Program) -> bool {
    program.walk().any(|it| matches!(&it.op, Op::While(it) if Ranges::of(program, it).is_some()))
}

#[test]
fn writes_and_checks_count_only_in_the_branch_that_a_trip_takes() {
    for least in ["-99999999999", "0"] {
        let program = sweep(&format!(
            "%a = gather<axis=0>(%y, %i)
             %is_high = gt(%a, {least})
             %next = case(%is_high) {{
               %b = gather<axis=0>(%x, %before)
               %w = scatter<set, axis=0>(%y, %i, %b)
               %again = gather<axis=0>(%w, %i)
               %is_low = lt(%again, 0)
               %inner = case(%is_low) {{
                 yield %w
               }} {{
                 %v = scatter<set, axis=0>(%w, %i, %i)
                 yield %v
               }}
               yield %inner
             }} {{
               %is_positive = gt(%a, 0)
               case(%is_positive) {{
                 %never = fail<InvalidArgument, \"negative\">()
               }} {{
               }}
               yield %y
             }}"
        ));
        assert!(vectorize(&program, anabranch_interp::builder()).unwrap().is_some());
        agrees_on(&program, &[(1, 99), (0, 99), (1, 101)]);
    }
}
