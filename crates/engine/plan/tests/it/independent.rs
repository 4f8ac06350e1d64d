use anabranch_ir::{Op, parse};
use anabranch_plan::{Carry, Independent};

/// What becomes of the carry `%x`, which `body` turns into `%next`.
fn carry(ty: &str, body: &str) -> Option<Carry> {
    let text = format!(
        "func main(%n: int64[], %init: {ty}) -> ({ty}) {{
          %last: int64[], %y: {ty} = while(0, %init) |%j: int64[], %unused: {ty}| {{
            %go: bool[] = lt(%j, %n)
            yield %go
          }} |%i: int64[], %x: {ty}| {{
            {body}
            %following: int64[] = add(%i, 1)
            yield %following, %next
          }}
          yield %y
        }}"
    );
    let program = parse(&text).unwrap();
    let Op::While(repeat) = &program.main().body.insts[0].op else { panic!("no loop") };
    Some(Independent::of(&program, repeat)?.carries[1])
}

/// An inner loop that adds to `%x` until `tested` reaches the counter.
fn threaded(tested: &str) -> String {
    format!(
        "%k: int64[], %next: int64[] = while(0, %x) |%count: int64[], %total: int64[]| {{
           %more: bool[] = lt({tested}, %i)
           yield %more
         }} |%a: int64[], %b: int64[]| {{
           %c: int64[] = add(%a, 1)
           %d: int64[] = add(%b, %a)
           yield %c, %d
         }}"
    )
}

#[test]
fn integers_that_are_only_added_to_are_sums() {
    assert_eq!(carry("int64[]", "%next: int64[] = sub(%x, %i)"), Some(Carry::Sum));
    assert_eq!(carry("int64[]", &threaded("%count")), Some(Carry::Sum));
}

#[test]
fn a_sum_that_is_looked_at_scaled_or_rounded_is_not_one() {
    assert_eq!(carry("int64[]", &threaded("%total")), None);
    assert_eq!(carry("int64[]", "%next: int64[] = sub(%i, %x)"), None);
    assert_eq!(carry("int64[]", "%next: int64[] = add(%x, %x)"), None);
    assert_eq!(carry("float32[]", "%next: float32[] = add(%x, 1.0)"), None);
}

#[test]
fn each_trip_must_set_a_row_of_its_own_and_read_none() {
    let list = |body: &str| {
        carry("list<int64[]>", &format!("{body}\n%next: list<int64[]> = list_set(%x, %at, %row)"))
    };
    let shifted = list("%at: int64[] = sub(%i, 2)\n%row: int64[] = mul(%i, %i)");
    assert!(matches!(shifted, Some(Carry::Rows(rows)) if rows.offset == -2));
    assert_eq!(list("%at: int64[] = floor_div(%i, 2)\n%row: int64[] = mul(%i, %i)"), None);
    assert_eq!(
        list("%at: int64[] = add(%i, 1)\n%row: int64[] = list_get<int64[]>(%x, %i, -1)"),
        None
    );
}
