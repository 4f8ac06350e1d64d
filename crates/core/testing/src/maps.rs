//! Maps whose trips each apply primitives to a small tensor. Every back end that runs a loop's
//! trips side by side should take them all.

use anabranch_ir::{Datum, Program, parse};
use anabranch_tensor::Tensor;

/// The type of a trip's `%y`, and how it comes from `%x: float32[2,3]` and `%k: int32[]`.
const TRIPS: &[(&str, &str)] = &[
    ("float32[2,3]", "%y = softmax(%x)"),
    ("float32[2,3]", "%y = log_softmax(%x)"),
    ("float32[2,3]", "%s = softplus(%x) %y = sigmoid(%s)"),
    ("float32[2,3]", "%y = cumulative<sum, axis=1, exclusive, reverse>(%x)"),
    ("float32[2,3]", "%y = cumulative<max, axis=0, exclusive>(%x)"),
    ("int64[2]", "%y = arg_reduce<max, axis=1, int64>(%x)"),
    ("int32[3]", "%b = gt(%x, 0.0) %y = arg_reduce<min, axis=0, int32>(%b)"),
    ("float32[3]", "%y = sum_to(%x, [3])"),
    ("bool[2]", "%b = gt(%x, 1.0) %y = reduce<max, axes=[1]>(%b)"),
    ("float32[3,3]", "%y = matmul_tn(%x, %x)"),
    ("float32[2,4]", "%p = pad<low=[0, 1], high=[1, 0]>(%x, 2.0) %y = matmul(%x, %p)"),
    ("float32[2,1,2]", "%b = reshape(%x, [2, 1, 3]) %y = matmul_nt(%b, %x)"),
    ("int32[2,2]", "%w = cast<int32>(%x) %y = matmul_nt(%w, %w)"),
    (
        "int32[2,3]",
        "%w = cast<int32>(%x) %d = sub(3, %k64) %e = cast<int32>(%d) %y = floor_div(%w, %e)",
    ),
    ("float32[2,3]", "%z = zeros_like(%x) %w = stop_gradient(%x) %y = accumulate(%z, %w)"),
    ("float32[2]", "%y = gather<axis=1>(%x, %k)"),
    ("float32[3]", "%y = gather<axis=0, lenient>(%x, %k)"),
    ("float32[2,2]", "%y = gather<axis=1, lenient>(%x, [5, 1])"),
    ("float32[2]", "%p = mul(%k, int32[2](1, 0)) %y = gather<axis=1, batch_dims=1>(%x, %p)"),
    ("float32[2,2]", "%s = max(%k, int32(1)) %y = slice<axis=1, stride=-1>(%x, %s, 2)"),
    ("float32[2,3]", "%y = update_slice<set, axis=1>(%x, float32[2,1](7.0, 8.0), %k)"),
    (
        "float32[2,3]",
        "%p = mul(%k, int32[2](1, 1)) %y = scatter<add, axis=1>(%x, %p, float32[2,2](1.0, 2.0, 3.0, 4.0))",
    ),
    ("float32[2,3]", "%y = scatter<mul, axis=0, lenient>(%x, %k, float32[3](2.0, 3.0, 4.0))"),
    ("float32[2,3]", "%r = gather<axis=0>(%x, 1) %y = scatter<max, axis=0>(%x, 0, %r)"),
];

const ROWS: usize = 20;

/// The programs. Each has one loop.
pub fn small_maps() -> impl Iterator<Item = Program> {
    TRIPS.iter().map(|(ty, trip)| {
        let text = format!(
            "func main(%xs: float32[{ROWS},2,3], %ks: int32[{ROWS}], %n: int64[]) {{
              %new = list_new<{ty}>(%n, -1, -1)
              %end, %all = while(0, %new) |%j, %unused| {{ %more = lt(%j, %n) yield %more }} |%i, %rows| {{
                %x = gather<axis=0>(%xs, %i)
                %k = gather<axis=0>(%ks, %i)
                %k64 = cast<int64>(%k)
                {trip}
                %set = list_set(%rows, %i, %y)
                %next = add(%i, 1)
                yield %next, %set
              }}
              yield %all
            }}"
        );
        parse(&text).unwrap_or_else(|error| panic!("{trip}: {error}"))
    })
}

/// Arguments for three trips, for many, and for so many that the last has a `%k` of 3, which is
/// past the end of every axis. In the others it is from 0 to 2.
pub fn small_map_arguments() -> [Vec<Datum>; 3] {
    let xs = (0..6 * ROWS).map(|i| (i * 37 % 23) as f32 * 0.5 - 5.0).collect();
    let xs = Tensor::new(&[ROWS, 2, 3], xs).expect("as many elements");
    let ks = Tensor::vector((1..=ROWS).map(|i| if i == ROWS { 3 } else { i as i32 % 3 }).collect());
    [3, ROWS - 1, ROWS]
        .map(|trips| [xs.clone(), ks.clone(), Tensor::scalar(trips as i64)].map(Datum::from).into())
}
