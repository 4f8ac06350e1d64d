//! Any bytes as an Example give features of each dtype, or an error.
#![no_main]

use anabranch_graph::Attr;
use anabranch_ir::Env;
use anabranch_tensor::{DType, Result, Tensor};

fn parse(example: &[u8]) -> Result<()> {
    let texts = |texts: &[&[u8]]| Tensor::vector(texts.iter().map(|text| text.to_vec()).collect());
    let program = anabranch_interp::builder().program(&[], 0, |b, _| {
        let (keys, none) = (texts(&[b"f", b"i", b"s"]), texts(&[]));
        let inputs =
            [texts(&[example]), none.clone(), keys.clone(), none, keys].map(|x| b.constant(x));
        let dtypes = Attr::list([DType::F32, DType::I64, DType::String]);
        let attrs = [
            ("num_sparse", 3.into()),
            ("sparse_types", dtypes.clone()),
            ("ragged_value_types", dtypes),
            ("ragged_split_types", Attr::list([DType::I64; 3])),
            ("Tdense", Attr::List(vec![])),
            ("dense_shapes", Attr::List(vec![])),
        ];
        let features =
            anabranch_ops::apply(b, "ParseExampleV2", attrs, &inputs).expect("the node is valid");
        b.emit(anabranch_ir::Prim::Keep, &features)
    })?;
    anabranch_interp::run(&program, vec![], &Env::default()).map(drop)
}

libfuzzer_sys::fuzz_target!(|example: &[u8]| {
    let _ = parse(example);
});
