//! The shapes that functionalization gives, and what it refuses.

use anabranch_graph::{AttrDef, FuncRef, Library, Module, Node, Prepared, functionalize, prepare};
use anabranch_tensor::{Code, Result, Tensor};

use crate::evaluate::{Trace, call, evaluate};
use crate::text::{function, module, try_module};

const COND: &str = "
    x = Placeholder
    p = Placeholder dtype=bool
    c/switch = Switch x p
    c/sum = AddV2 c/switch:1 c/switch:1 device=/cpu:1
    c/merge = Merge c/switch c/sum device=/cpu:2
    y = Identity c/merge";

/// Counts `x` down to zero. `BODY` may use `l/i`, and must give `l/effect`.
const LOOP: &str = "
    x = Placeholder
    l/enter = Enter x frame_name=l parallel_iterations=3
    l/merge = Merge l/enter l/next
    l/zero = Const ^l/merge value=0
    l/less = Less l/zero l/merge
    l/test = LoopCond l/less
    l/switch = Switch l/merge l/test
    l/i = Identity l/switch:1
    l/one = Const ^l/i value=1
    l/sub = Sub l/i l/one
    BODY
    l/next = NextIteration l/sub ^l/effect
    y = Exit l/switch";

fn prepared(module: &Module, feeds: &[&str], fetch: &str) -> Result<Prepared> {
    let port = |name: &&str| module.graph.find_port(name).unwrap();
    prepare(module, &feeds.iter().map(port).collect::<Vec<_>>(), &[port(&fetch)], &[])
}

fn keeping(module: &Module, names: &[&str]) -> Result<Module> {
    functionalize(module, Some(&names.iter().map(|&name| name.into()).collect::<Vec<_>>()))
}

/// The nodes of the graph and of every function.
pub fn all_nodes(module: &Module) -> Vec<Node> {
    let body =
        |name| module.library.instantiate(&FuncRef::new(name)).unwrap().body.nodes().to_vec();
    module.library.names().flat_map(body).chain(module.graph.nodes().to_vec()).collect()
}

pub fn count(module: &Module, op: &str) -> usize {
    all_nodes(module).iter().filter(|node| node.op.trim_start_matches("Stateless") == op).count()
}

#[test]
fn names_and_devices_survive() {
    let functional = functionalize(&module(COND), None).unwrap();
    let nodes: Vec<_> = functional.graph.nodes().iter().map(|n| (&*n.name, &*n.device)).collect();
    assert_eq!(nodes, [("x", ""), ("p", ""), ("c/If", "/cpu:2"), ("c/merge", "/cpu:2"), ("y", "")]);
    assert!(
        all_nodes(&functional).iter().any(|node| node.name == "c/sum" && node.device == "/cpu:1")
    );
}

#[test]
fn a_value_that_leaves_and_returns_needs_a_second_branch() {
    let again = "\n s = Switch y p\n both = AddV2 s:1 c/sum\n z = Merge s both";
    assert_eq!(count(&keeping(&module(&[COND, again].concat()), &["z"]).unwrap(), "If"), 2);
    let beside = "\n s = Switch x p\n both = AddV2 s:1 c/sum\n z = Merge s both";
    assert_eq!(count(&keeping(&module(&[COND, beside].concat()), &["y", "z"]).unwrap(), "If"), 1);
}

#[test]
fn a_constant_predicate_is_folded_unless_it_may_be_fed() {
    let source = module(&COND.replace("Placeholder dtype=bool", "Const value=true"));
    assert_eq!(count(&keeping(&source, &["y"]).unwrap(), "If"), 0);
    assert_eq!(count(&keeping(&source, &["y", "p:0"]).unwrap(), "If"), 1);
    assert_eq!(count(&functionalize(&source, None).unwrap(), "If"), 1);
}

#[test]
fn a_switch_on_a_value_index_is_a_switch_on_its_predicate() {
    let gradient = "
        zero = Const value=0
        first = Equal c/merge:1 zero
        s = Switch y first
        other = Switch x p
        z = Merge s:1 other:1";
    let Prepared { library, .. } =
        prepared(&module(&[COND, gradient].concat()), &["x", "p"], "z").unwrap();
    assert_eq!(count(&Module { library, ..Module::default() }, "_DeadTensor"), 0);
}

#[test]
fn a_name_after_a_merge_that_may_be_dead_survives() {
    let text = "x = Placeholder\n p = Placeholder dtype=bool\n q = Placeholder dtype=bool
        a = Switch x p\n b = Switch x q\n either = Merge a:1 b:1\n y = AddV2 either either";
    let Module { graph, library, .. } = functionalize(&module(text), None).unwrap();
    for (q, has_failed) in [(1, false), (0, true)] {
        let given =
            [("x", 2), ("p", 0), ("q", q)].map(|(name, value)| (graph.find(name).unwrap(), value));
        let mut trace = Trace::default();
        let values =
            evaluate(&graph, &library, &given, &[graph.find_port("y").unwrap()], &mut trace);
        assert_eq!((trace.has_failed, values == [Some(4)]), (has_failed, !has_failed));
    }
}

#[test]
fn a_loop_keeps_its_parallel_iterations_and_an_invented_op() {
    let source = module(&LOOP.replace("BODY", "l/effect = Invented l/i flavour=plum"));
    let functional = keeping(&source, &["y"]).unwrap();
    assert_eq!(
        functional.graph[functional.graph.find("l/While").unwrap()].get("parallel_iterations"),
        Ok(3i64)
    );
    assert!(all_nodes(&functional).iter().any(|node| node.get("flavour") == Ok("plum")));
}

#[test]
fn tensors_inside_a_loop_cannot_be_fed_or_fetched() {
    let source = module(&LOOP.replace("BODY", "l/effect = NoOp ^l/i"));
    for error in [prepared(&source, &["l/sub"], "y"), prepared(&source, &["x"], "l/sub")] {
        let error = error.unwrap_err();
        assert!(error.node() == Some("l/sub") && error.message().contains("loop 'l'"), "{error}");
    }
}

#[test]
fn only_the_loop_with_no_structured_form_is_left_to_the_executor() {
    let odd = LOOP.replace("BODY", "l/effect = Identity l/merge:1");
    let source = module(&[&odd, "\n p = Less y x\n s = Switch x p\n z = Merge s s:1"].concat());
    let Prepared { main, library } = prepared(&source, &["x"], "z").unwrap();
    let ops: Vec<_> = main.body.nodes().iter().map(|node| &*node.op).collect();
    assert_eq!(ops, ["_Arg", "_Dataflow", "Less", "StatelessIf", "Identity"]);
    assert_eq!(call(&main, &library, &[3], &mut Trace::default()), [Some(3)]);
    let error = keeping(&source, &["z"]).unwrap_err();
    assert!(error.node() == Some("l/merge") && error.message().contains("value_index"), "{error}");
}

#[test]
fn a_gradient_sees_the_tensor_that_the_branch_goes_on_to_use() {
    let source = module(&[COND, "\n g = _AnabranchGradient y c/sum x"].concat());
    let Prepared { main, .. } = prepared(&source, &["x", "p"], "g").unwrap();
    let x = main.body[main.body.find("g").unwrap()].inputs[1];
    let merge = &main.body[main.body.find("c/merge").unwrap()];
    assert!(main.body[merge.inputs[0].node].inputs.contains(&x));
}

#[test]
fn a_stack_becomes_a_loop_variable_with_its_bound() {
    let body = "bound = Const value=9\n stack = StackV2 bound
        l/stack = Enter stack T=resource frame_name=l is_constant=true
        l/effect = StackPushV2 l/stack l/i
        z = StackPopV2 stack ^y";
    let functional = keeping(&module(&LOOP.replace("BODY", body)), &["z"]).unwrap();
    let ops = ["StackV2", "EmptyTensorList", "TensorListPushBack", "TensorListPopBack"];
    assert_eq!(ops.map(|op| count(&functional, op)), [0, 1, 1, 1]);
    let list = functional.graph.nodes().iter().find(|node| node.op == "EmptyTensorList").unwrap();
    assert_eq!(functional.graph[list.inputs[1].node].name, "bound");
}

#[test]
fn a_counted_loop_bounds_its_stack() {
    let body = "unbounded = Const value=-1\n stack = StackV2 unbounded\n limit = Const value=7
        l/limit = Enter limit frame_name=l is_constant=true
        l/stack = Enter stack T=resource frame_name=l is_constant=true
        l/effect = StackPushV2 l/stack l/i
        z = StackPopV2 stack ^y";
    let text = LOOP.replace("BODY", body).replace("Placeholder", "Const value=2");
    let source = module(&text.replace("l/zero l/merge", "l/merge l/limit").replace("Sub", "AddV2"));
    let bound = |names: &[&str]| {
        let Module { graph, .. } = keeping(&source, names).unwrap();
        let list = graph.nodes().iter().find(|node| node.op == "EmptyTensorList").unwrap();
        graph[list.inputs[1].node].get::<Tensor>("value").unwrap().item::<i32>().unwrap()
    };
    assert_eq!(bound(&["z"]), 5);
    assert_eq!(bound(&["z", "limit:0"]), -1, "a kept constant may be fed");
}

#[test]
fn an_array_whose_handle_escapes_is_kept_for_a_run_and_refused_for_a_file() {
    let body = "array = TensorArrayV3 x
        l/array = Enter array T=resource frame_name=l is_constant=true
        l/effect = Invented l/array l/i";
    let source = module(&LOOP.replace("BODY", body));
    let Prepared { main, .. } = prepared(&source, &["x"], "y").unwrap();
    assert_eq!(main.body[main.body.find("array").unwrap()].op, "TensorArrayV3");
    let error = keeping(&source, &["y"]).unwrap_err();
    assert!(error.node() == Some("l/effect") && error.message().contains("'array'"), "{error}");
}

#[test]
fn only_a_variable_that_a_loop_touches_becomes_a_resource() {
    let body = "v = VariableV2\n other = VariableV2
        l/v = RefEnter v frame_name=l is_constant=true
        l/effect = AssignAdd l/v l/i";
    let functional = keeping(&module(&LOOP.replace("BODY", body)), &["y", "v:0", "other"]).unwrap();
    let op = |name| &*functional.graph[functional.graph.find(name).unwrap()].op;
    assert_eq!(
        [op("v"), op("v/handle"), op("other")],
        ["ReadVariableOp", "VarHandleOp", "VariableV2"]
    );
    assert_eq!(count(&functional, "AssignAddVariableOp"), 1);
}

#[test]
fn a_function_called_with_two_attr_values_gives_two_instances() {
    let body = "limit = Const value=$limit
        p = Less x limit:output:0
        s = Switch x p:z:0
        m = Merge s:output_true:0 capped:output:0
        capped = Identity limit:output:0 ^above
        above = Identity s:output_false:0";
    let mut library = Library::default();
    for mut def in
        [function("cap", body, "m:output:0"), function("outer", "c = cap x limit=$limit", "c:y:0")]
    {
        def.signature.attrs.push(AttrDef {
            name: "limit".into(),
            kind: "tensor".into(),
            ..AttrDef::default()
        });
        library.add_def(def);
    }
    let mut source =
        try_module("x = Placeholder\n a = outer x\n b = outer x\n c = outer x", library).unwrap();
    for (name, limit) in [("a", 2), ("b", 4), ("c", 2)] {
        let id = source.graph.find(name).unwrap();
        source.graph[id].attrs.set("limit", Tensor::scalar(limit));
    }
    let functional = functionalize(&source, None).unwrap();
    assert_eq!((count(&functional, "If"), count(&functional, "Switch")), (2, 0));
    let Module { graph, library, .. } = &functional;
    let fetches = ["a", "b", "c"].map(|name| graph.find_port(name).unwrap());
    let values =
        evaluate(graph, library, &[(graph.find("x").unwrap(), 3)], &fetches, &mut Trace::default());
    assert_eq!(values, [Some(2), Some(3), Some(2)]);
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| {
        let level = |n| format!("p{n} = Less s{n}:1 s{n}:1\n s{} = Switch s{n}:1 p{n}\n", n + 1);
        let text = "x = Placeholder\n p = Less x x\n s0 = Switch x p\n".to_owned()
            + &(0..depth - 1).map(level).collect::<String>();
        prepared(&module(&text), &["x"], &format!("s{}:1", depth - 1))
    };
    assert!(nested(256).is_ok());
    assert_eq!(nested(257).unwrap_err().code(), Code::ResourceExhausted);
}
