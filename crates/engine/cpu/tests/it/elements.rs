//! Loops over single elements, which are rewritten in several ways, against the interpreter.

use anabranch_ir::{Datum, Env, Program, parse};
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
    let program = sweep(body);
    let compiled = super::compile(&program).unwrap();
    let x = Tensor::vector((0..100).map(|it| (it * 37 % 101 - 50) * 987_654_321_i64).collect());
    for (start, stop) in [(1_i64, 99_i64), (1, 5), (0, 99), (1, 101), (200, 0), (-9, 60)] {
        let args = [x.clone(), Tensor::scalar(start), Tensor::scalar(stop)].map(Datum::from);
        let [ours, theirs] = [
            compiled.run(&args, &Env::default()),
            anabranch_interp::run(&program, args.to_vec(), &Env::default()),
        ]
        .map(|outcome| {
            let tensors =
                |all: Vec<Datum>| Vec::from_iter(all.iter().map(|it| it.tensor().unwrap().clone()));
            outcome.map(tensors).map_err(|error| error.to_string())
        });
        assert_eq!(ours, theirs, "from {start} to {stop}");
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
