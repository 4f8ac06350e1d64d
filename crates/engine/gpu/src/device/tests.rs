use std::sync::Arc;

use anabranch_ir::Env;
use anabranch_tensor::{DType, Tensor};

use super::{Array, Gpu, Shader, Stream, Workspace, flat_grid, wgsl_type};

/// The GPU to test on. Without one a test is skipped, unless `ANABRANCH_REQUIRE_GPU` is set.
pub(crate) fn gpu() -> Option<Arc<Gpu>> {
    let required = std::env::var_os("ANABRANCH_REQUIRE_GPU").is_some();
    let skip = |error| {
        assert!(!required, "{error}");
        let _ = std::io::Write::write_all(&mut std::io::stderr(), b"skipped: no GPU\n");
    };
    Gpu::open(0).map_err(skip).ok()
}

pub(crate) fn with_stream(test: impl FnOnce(&mut Stream)) {
    let Some(gpu) = gpu() else { return };
    test(&mut Stream::new(&mut Workspace::new(gpu).unwrap(), Env::default()));
}

/// Adds its last parameter, which is past the immediate data.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Add(DType);

impl Shader for Add {
    fn source(&self) -> String {
        format!(
            "@compute @workgroup_size(64)
            fn main(@builtin(workgroup_id) g: vec3<u32>, @builtin(local_invocation_index) l: u32) {{
                let i = flat_group(g) * 64u + l;
                if i < param(0u) {{ store1(i, load0(i) + {}(param(39u))); }}
            }}",
            wgsl_type(self.0)
        )
    }
}

fn add(stream: &mut Stream, from: &Array, to: &Array, amount: u32) {
    let mut params = [from.len() as u32; 40];
    params[39] = amount;
    let grid = flat_grid(from.len().div_ceil(64));
    stream.launch(&Add(from.dtype()), &[from, to], &params, grid).unwrap();
}

#[test]
fn arrays_of_every_size_and_width_go_there_and_back() {
    with_stream(|stream| {
        let wide = [Tensor::vector(vec![-1i64, 1 << 40]), Tensor::vector(vec![0.1f64; 100])];
        let expected = [Tensor::vector(vec![2i64, (1 << 40) + 3]), Tensor::vector(vec![3.1; 100])];
        let long = (Tensor::vector(vec![1i32; 3 << 20]), Tensor::vector(vec![4i32; 3 << 20]));
        let features = stream.gpu().features;
        let cases = wide.into_iter().zip(expected).chain([long]);
        for (x, expected) in cases.filter(|(x, _)| features.holds(x.dtype())) {
            let y = stream.allocate(x.dtype(), x.dims()).unwrap();
            add(stream, &x.into(), &y, 3);
            assert!(stream.read(&y).unwrap().is_identical(&expected));
        }
    });
}

/// Runs `test` a second time with a gap at the end of the second segment, where small arrays then go.
fn in_first_and_second_segment(test: impl Fn(&mut Stream)) {
    with_stream(&test);
    with_stream(|stream| {
        let _filler = stream.allocate(DType::U32, &[stream.gpu().segments().1 - 4096]).unwrap();
        assert_eq!(stream.allocate(DType::U32, &[]).unwrap().address().unwrap().segment, 1);
        test(stream);
    });
}

#[test]
fn a_closed_gate_switches_off_all_that_is_behind_it() {
    in_first_and_second_segment(|stream| {
        let count = stream.allocate(DType::I32, &[]).unwrap();
        add(stream, &Tensor::scalar(0i32).into(), &count, 0);
        let gates: Vec<_> = (0..300)
            .map(|_| {
                let gate = stream.gate((&count, 0..=249)).unwrap();
                add(stream, &count, &count, 1);
                gate
            })
            .collect();
        assert!(stream.wait().is_err());
        assert_eq!(stream.closed, Some(gates[250]));
        assert_eq!(stream.read(&count).unwrap().item::<i32>().unwrap(), 250);
        assert_eq!(stream.counts.waits, 2);
    });
}

#[test]
fn rows_are_collected_from_the_host_and_the_device() {
    in_first_and_second_segment(|stream| {
        let known: Array = Tensor::vector(vec![1i32, 2]).into();
        let computed = stream.allocate(DType::I32, &[2]).unwrap();
        add(stream, &known, &computed, 10);
        let rows: Vec<_> = (0..600).map(|i| (599 - i, [&known, &computed][i % 2])).collect();
        let all = stream.allocate(DType::I32, &[600, 2]).unwrap();
        stream.copy_rows(&all, &rows).unwrap();
        assert_eq!(stream.read(&all).unwrap().data::<i32>().unwrap(), [11, 12, 1, 2].repeat(300));
    });
}
