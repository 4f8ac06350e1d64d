//! What loading checks, and what it lets through unchanged.

use anabranch_graph::{FuncRef, Library, TensorAttr};
use anabranch_tensor::{Code, Tensor};

use crate::text::{function, module, nodes, try_module};

#[test]
fn a_broken_graph_names_the_nodes_at_fault() {
    let cases = [
        ("a = NoOp\n a = NoOp", "node 'a': two nodes"),
        ("a = Neg b", "node 'a': its input 'b' is not"),
        ("a = Placeholder\n b = Neg a:1", "node 'b': its input 'a:1' does not exist"),
        ("a = Placeholder\n b = Neg a T=float", "must be float32, but 'a:0' is int32"),
        ("a = Placeholder\n b = Sub a", "node 'b': Sub takes 2 inputs"),
        ("a = Neg b\n b = Neg a", "cycle that is not a loop, through 'a', 'b'"),
    ];
    for (text, expected) in cases {
        let error = try_module(text, Library::default()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn unknown_ops_round_trip() {
    let text = "a = Invented flavour=plum\n b = Other a:3 a ^a";
    assert_eq!(module(text).graph.to_defs(), nodes(text));

    let def = function("f", "a = Invented x\n b = Sub a:left:0 a:right:0", "a:right:1");
    let mut library = Library::default();
    library.add_def(def.clone());
    let instance = library.instantiate(&FuncRef::new("f")).unwrap();
    assert_eq!(instance.to_def(&library).unwrap(), def);
}

#[test]
fn a_repeated_constant_is_expanded_only_when_used() {
    let repeated =
        |len| TensorAttr::Repeated { dims: [len][..].into(), head: Tensor::vector(vec![1, 2]) };
    assert_eq!(repeated(4).to_tensor().unwrap(), Tensor::vector(vec![1, 2, 2, 2]));
    assert_eq!(repeated(1 << 50).shape().element_count(), Some(1 << 50));
    assert_eq!(repeated(1 << 50).to_tensor().unwrap_err().code(), Code::ResourceExhausted);
    assert!(repeated(1).to_tensor().is_err());
}
