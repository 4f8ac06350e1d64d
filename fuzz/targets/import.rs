//! Any bytes as a GraphDef are refused, or import to a program that passes the verifier.
#![no_main]

use anabranch_formats::StoredModel;
use anabranch_front::Resources;
use anabranch_ir::{Program, Type};
use anabranch_ops::Source;
use anabranch_tensor::{Code, Result};

/// The program that runs the last node, with every placeholder fed.
fn import(bytes: &[u8]) -> Result<Program> {
    let module = StoredModel::decode(bytes)?.module;
    let placeholders = module.graph.iter().filter(|(_, node)| node.op == "Placeholder");
    let (mut feeds, mut types) = (vec![], vec![]);
    for (id, node) in placeholders {
        feeds.push(id.out(0));
        types.push(Type::Tensor(node.get("dtype")?, node.get("shape")?));
    }
    let last = Vec::from_iter(module.graph.ids().next_back());
    let prepared = anabranch_graph::prepare(&module, &feeds, &[], &last)?;
    let source = Source::new(prepared.main.into(), prepared.library.into())?;
    Ok(source.import(&types, &Resources::default())?.program)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match import(bytes) {
        Ok(program) => anabranch_ir::verify(&program).expect("an imported program is valid"),
        Err(error) => assert_ne!(error.code(), Code::Internal, "{error}"),
    }
});
