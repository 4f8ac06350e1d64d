//! Any bytes as an Example give features of each dtype, or an error.
#![no_main]

use std::sync::LazyLock;

use anabranch_graph::Attr;
use anabranch_ir::{Env, Prim, Program, Type};
use anabranch_tensor::{DType, Tensor};

fn texts(texts: &[&[u8]]) -> Tensor {
    Tensor::vector(texts.iter().map(|text| text.to_vec()).collect())
}

static PARSER: LazyLock<Program> = LazyLock::new(|| {
    let params = [Type::fixed(DType::String, &[1])];
    let program = anabranch_interp::builder().program(&params, 0, |b, params| {
        let (keys, none) = (b.constant(texts(&[b"f", b"i", b"s"])), b.constant(texts(&[])));
        let dtypes = Attr::list([DType::F32, DType::I64, DType::String]);
        let attrs = [
            ("num_sparse", 3.into()),
            ("sparse_types", dtypes.clone()),
            ("ragged_value_types", dtypes),
            ("ragged_split_types", Attr::list([DType::I64; 3])),
            ("Tdense", Attr::List(vec![])),
            ("dense_shapes", Attr::List(vec![])),
        ];
        let inputs = [params[0], none, keys, none, keys];
        let features =
            anabranch_ops::apply(b, "ParseExampleV2", attrs, &inputs).expect("the node is valid");
        b.emit(Prim::Keep, &features)
    });
    program.expect("the program is valid")
});

libfuzzer_sys::fuzz_target!(|example: &[u8]| {
    let _ = anabranch_interp::run(&PARSER, vec![texts(&[example]).into()], &Env::default());
});
