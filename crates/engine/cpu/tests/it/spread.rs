//! Loops that threads finish, and those that only seemed fit for it.

use anabranch_cpu::loops_spread;
use anabranch_ir::{Datum, Env, parse};
use anabranch_tensor::Tensor;

const ROWS: usize = 400;
const WIDTH: usize = 5;

/// Each trip spends long on a recurrence, and then runs `update` on `%y`, with `%row` for `%i * %width`.
fn program(update: &str) -> String {
    format!(
        "func main(%x: float64[?], %picks: int64[?], %n: int64[], %width: int64[], %steps: int64[]) {{
          %end, %total, %z = while(0, 0, %x) |%k, %t, %unused: float64[?]| {{
            %go = lt(%k, %n)
            yield %go
          }} |%i, %sum, %y: float64[?]| {{
            %row = mul(%i, %width)
            %pick = gather<axis=0>(%picks, %i)
            %first = gather<axis=0>(%y, %row)
            %m, %value = while(0, %first) |%j, %a| {{
              %more = lt(%j, %steps)
              yield %more
            }} |%j, %a| {{
              %half = div(%a, float64(3.0))
              %b = add(%half, %first)
              %following = add(%j, 1)
              yield %following, %b
            }}
            {update}
            %larger = add(%sum, %i)
            %after = add(%i, 1)
            yield %after, %larger, %next
          }}
          yield %end, %total, %z
        }}"
    )
}

const SET: &str = "%at = add(%row, %pick)
    %next = scatter<set, axis=0>(%y, %at, %value)";
const ROW: &str = "%at = add(%row, %pick)
    %old = slice<axis=0>(%y, %at, %width)
    %new = add(%old, %value)
    %next = update_slice<set, axis=0>(%y, %new, %row)";

/// The outcome is that of one thread. Gives whether threads finished the loop.
fn spreads(update: &str, pick: impl Fn(usize) -> i64) -> bool {
    let program = parse(&program(update)).unwrap();
    let x = Tensor::vector((0..ROWS * WIDTH).map(|it| it as f64).collect());
    let sizes = [ROWS, WIDTH, 20_000].map(|it| Tensor::scalar(it as i64));
    let args = [x, Tensor::vector((0..ROWS).map(pick).collect())].into_iter().chain(sizes);
    let args = Vec::from_iter(args.map(Datum::from));
    let outcome = |threads: usize| {
        let team = anabranch_team::Team::new(threads).into();
        let results =
            anabranch_cpu::Executable::compile(&program, team)?.run(&args, &Env::default());
        results?.into_iter().map(Datum::into_tensor).collect::<Result<Vec<_>, _>>()
    };
    let (before, expected) = (loops_spread(), outcome(1));
    assert_eq!(outcome(3).map_err(|it| it.to_string()), expected.map_err(|it| it.to_string()));
    loops_spread() > before
}

#[test]
fn trips_that_keep_to_their_rows_are_shared_out() {
    assert!(spreads(SET, |trip| (trip % WIDTH) as i64));
    assert!(spreads(ROW, |_| 0));
}

#[test]
fn trips_that_reach_into_other_rows_run_in_order() {
    assert!(!spreads(SET, |trip| if trip + 1 < ROWS { WIDTH as i64 } else { 0 }));
    assert!(!spreads(SET, |trip| if trip == 300 { -1000 } else { 1 }));
    assert!(!spreads(ROW, |trip| if trip > 0 { -2 } else { 0 }));
}

#[test]
fn the_first_failure_is_reported_with_its_trip() {
    assert!(!spreads(SET, |trip| if trip % 150 == 149 { 1 << 40 } else { 1 }));
}
