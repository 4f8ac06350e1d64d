//! Lowering, optimising and freezing, against the plain evaluator.

use anabranch_graph::{
    Attr, AttrDef, DataType, Evaluator, Fact, FuncRef, Keep, Library, Module, Node,
};
use anabranch_graph::{NodeFilter, Optimizations, freeze, functionalize, lower, optimize};
use anabranch_tensor::Tensor;

use crate::random::{needed, run, sample};
use crate::structure::{all_nodes, count};
use crate::text::{function, module, try_module};

/// Knows the plain evaluator's arithmetic.
struct Arithmetic;

impl Evaluator for Arithmetic {
    fn infer(&self, _: &Node, _: &[Fact]) -> Option<Vec<Fact>> {
        Some(vec![Fact::default()])
    }

    fn evaluate(&self, node: &Node, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
        let int = |index: usize| inputs[index].item::<i32>().ok();
        Some(vec![match &*node.op {
            "AddV2" => Tensor::scalar((int(0)? + int(1)?) % 7),
            "Sub" => Tensor::scalar(int(0)? - int(1)?),
            "Less" => Tensor::scalar(int(0)? < int(1)?),
            "LogicalNot" => Tensor::scalar(!inputs[0].item::<bool>().ok()?),
            "Fill" => Tensor::vector(vec![int(1)?; int(0)? as usize]),
            _ => return None,
        }])
    }
}

fn optimized_if(
    module: &Module,
    keep: &[&str],
    may_fold: NodeFilter,
    may_merge: NodeFilter,
) -> Module {
    let options =
        Optimizations { evaluator: &Arithmetic, max_constant_bytes: 100, may_fold, may_merge };
    optimize(module, &Keep::only(keep.iter().copied()), options).unwrap()
}

fn optimized(module: &Module, keep: &[&str]) -> Module {
    optimized_if(module, keep, &|_| true, &|_| true)
}

fn ops(module: &Module) -> String {
    module.graph.nodes().iter().map(|node| &*node.op).collect::<Vec<_>>().join(" ")
}

type Effects = Vec<(String, i32)>;

/// The result, and the device and input of each effect. Rewrites rename the nodes that they move.
fn behaviour(module: &Module, fetch: &str, inputs: [i32; 2]) -> Option<(Option<i32>, Effects)> {
    module.graph.validate(&module.library).unwrap();
    let (value, trace) = run(module, fetch, inputs)?;
    let mut log: Vec<_> = trace.log.into_iter().map(|(_, device, input)| (device, input)).collect();
    log.sort();
    Some((value, log))
}

#[test]
fn random_graphs_keep_results_effects_and_devices() {
    let seeds = std::env::var("ANABRANCH_SEEDS").map_or(60, |count| count.parse().unwrap());
    let mut compared = 0;
    for seed in 0..seeds {
        let (text, fetch) = sample(seed);
        let source = needed(&text, &fetch);
        let name = source.graph.port_name(source.graph.find_port(&fetch).unwrap());
        let keep = ["x:0", "y:0", "all", &name];
        let structured = |module| functionalize(module, Some(&keep.map(String::from)));
        let Ok(functional) = structured(&source) else { continue };
        let lowered = lower(&functional, &Keep::only(keep)).unwrap();
        assert_eq!(["If", "Case", "While"].map(|op| count(&lowered, op)), [0; 3], "seed {seed}");
        let forms = [
            ("lowered and functionalized", structured(&lowered).expect(&text)),
            ("optimised as dataflow", optimized(&source, &keep)),
            ("optimised as functions", optimized(&functional, &keep)),
            ("lowered and optimised", optimized(&lowered, &keep)),
            ("lowered", lowered.clone()),
        ];
        for inputs in [[0, 1], [5, 2], [2, 6]] {
            let Some(expected @ (Some(_), _)) = behaviour(&source, &fetch, inputs) else {
                continue;
            };
            for (name, form) in &forms {
                assert_eq!(
                    behaviour(form, &fetch, inputs).as_ref(),
                    Some(&expected),
                    "seed {seed}, {name}"
                );
            }
            compared += 1;
        }
    }
    assert!(compared > seeds / 2, "only {compared} compared");
}

/// `twice` doubles, `same` does nothing, `small` tests for less than 5, and `choose` is an If.
fn library() -> Library {
    let mut library = Library::default();
    library.add_def(function(
        "twice",
        "sum = AddV2 x x\n own = Identity sum:z:0 device=/cpu:9",
        "own:output:0",
    ));
    library.add_def(function("same", "", "x"));
    let mut small =
        function("small", "five = Const value=5\n less = Less x five:output:0", "less:z:0");
    small.signature.outputs[0] = anabranch_graph::ArgDef::new("y", DataType::BOOL);
    library.add_def(small);
    let choose = "p = small x\n c = If p:y:0 x Tcond=bool then_branch=@twice else_branch=@same";
    library.add_def(function("choose", choose, "c:output:0"));
    library
}

fn with_library(text: &str) -> Module {
    try_module(&format!("x = Placeholder\n y = Placeholder\n {text}"), library()).unwrap()
}

#[test]
fn lowered_nodes_take_the_device_of_their_origin() {
    let source =
        with_library("w = While x cond=@small body=@choose parallel_iterations=3 device=/cpu:1");
    let lowered = lower(&source, &Keep::everything()).unwrap();
    for node in lowered.graph.nodes().iter().filter(|node| node.name.starts_with('w')) {
        assert_eq!(
            node.device,
            if node.name.ends_with("/own") { "/cpu:9" } else { "/cpu:1" },
            "{}",
            node.name
        );
        assert!(!node.is_enter() || node.get("parallel_iterations") == Ok(3i64));
    }
    assert_eq!(behaviour(&lowered, "w", [3, 0]), Some((Some(6), vec![])));
    let again = functionalize(&lowered, None).unwrap();
    let regions = all_nodes(&again)
        .into_iter()
        .filter(|node| node.op.ends_with("If") || node.op.ends_with("While"));
    assert_eq!(regions.map(|node| node.device).collect::<Vec<_>>(), ["/cpu:1"; 2]);
}

#[test]
fn a_function_that_stays_is_lowered_once_for_each_attr_value() {
    let mut library = library();
    let mut pick = function(
        "pick",
        "p = small x\n c = If p:y:0 x Tcond=bool then_branch=$f else_branch=@same",
        "c:output:0",
    );
    pick.signature.attrs.push(AttrDef {
        name: "f".into(),
        kind: "func".into(),
        ..AttrDef::default()
    });
    pick.attrs.set("_noinline", true);
    library.add_def(pick);
    let text = "x = Placeholder\n y = Placeholder\n a = pick x f=@twice\n b = pick x f=@same\n c = pick y f=@twice";
    let lowered = lower(&try_module(text, library).unwrap(), &Keep::everything()).unwrap();
    assert_eq!((count(&lowered, "If"), count(&lowered, "Merge")), (0, 2));
    assert_eq!(
        ["a", "b", "c"].map(|name| behaviour(&lowered, name, [2, 3]).unwrap().0),
        [Some(4), Some(2), Some(6)]
    );
}

#[test]
fn recursion_is_not_inlined() {
    let mut library = library();
    library.add_def(function("again", "sum = AddV2 x x\n call = grow sum:z:0", "call:y:0"));
    library.add_def(function(
        "grow",
        "p = small x\n c = If p:y:0 x Tcond=bool then_branch=@again else_branch=@same",
        "c:output:0",
    ));
    let source = try_module("x = Placeholder\n y = Placeholder\n z = grow x", library).unwrap();
    let lowered = lower(&source, &Keep::everything()).unwrap();
    assert_eq!(count(&lowered, "If"), 0);
    for form in [lowered, optimized(&source, &["x", "y", "z"])] {
        assert_eq!(behaviour(&form, "z", [3, 0]).unwrap().0, Some(6));
    }
}

#[test]
fn a_tree_of_calls_stops_at_the_budget() {
    let mut library = library();
    library.add_def(function("f0", "c = choose x", "c:y:0"));
    for level in 1..60 {
        library.add_def(function(
            &format!("f{level}"),
            &format!("a = f{0} x\n b = f{0} a:y:0", level - 1),
            "b:y:0",
        ));
    }
    let lowered =
        lower(&try_module("x = Placeholder\n z = f59 x", library).unwrap(), &Keep::everything())
            .unwrap();
    assert!(lowered.graph.len() < 1_000_000);
    assert_eq!(count(&lowered, "If"), 0);
}

#[test]
fn a_body_that_does_not_fit_is_an_error() {
    let error = lower(&with_library("w = While x cond=@small body=@small"), &Keep::everything())
        .unwrap_err();
    assert_eq!(error.node(), Some("w"));
    assert!(error.message().contains("'small' gives [bool]"), "{error}");
}

#[test]
fn constants_choose_branches_and_end_loops() {
    let chosen =
        optimized(&with_library("k = Const value=3\n c = choose k\n z = AddV2 x c"), &["z"]);
    assert_eq!((count(&chosen, "If"), count(&chosen, "AddV2"), chosen.library.len()), (0, 1, 0));
    let skipped =
        with_library("k = Const value=6\n w = While k cond=@small body=@twice\n z = AddV2 x w");
    assert_eq!(count(&optimized(&skipped, &["z"]), "While"), 0);
    let dataflow = module(
        "x = Placeholder\n p = Const value=true\n s = Switch x p\n a = Sub s s\n m = Merge a s:1\n z = AddV2 m m",
    );
    assert_eq!(ops(&optimized(&dataflow, &["z"])), "Placeholder AddV2");
}

#[test]
fn what_is_kept_may_be_fed_so_is_not_looked_through() {
    let source = module("a = Const value=1\n b = Const value=1\n z = AddV2 a b");
    assert_eq!(ops(&optimized(&source, &["z"])), "Const");
    assert_eq!(ops(&optimized(&source, &["a", "z"])), "Const Const AddV2");
}

#[test]
fn filters_and_the_budget_hold() {
    let source = module(
        "x = Placeholder\n k = Const value=2\n a = AddV2 k k\n b = Sub x a\n c = Sub x a\n z = AddV2 b c",
    );
    let counts = |module: Module| ["AddV2", "Sub"].map(|op| count(&module, op));
    assert_eq!(counts(optimized(&source, &["z"])), [1, 1]);
    assert_eq!(counts(optimized_if(&source, &["z"], &|node| node.name != "a", &|_| true)), [2, 1]);
    assert_eq!(counts(optimized_if(&source, &["z"], &|_| true, &|node| node.op != "Sub")), [1, 2]);
    for (len, expected) in [(25, "Const"), (26, "Const Fill")] {
        assert_eq!(
            ops(&optimized(&module(&format!("n = Const value={len}\n z = Fill n n")), &["z"])),
            expected
        );
    }
}

#[test]
fn state_and_gradients_are_left_alone() {
    let text = "k = Const value=2\n a = RandomUniformInt k k k\n b = RandomUniformInt k k k
                g = SymbolicGradient k f=@twice\n sum = AddV2 a b\n z = AddV2 sum g";
    let result = optimized(&with_library(text), &["z"]);
    assert_eq!(["RandomUniformInt", "SymbolicGradient"].map(|op| count(&result, op)), [2, 1]);
    let mut source = with_library("z = twice x");
    source.library.gradients.insert("twice".into(), "same".into());
    assert_eq!(ops(&optimized(&source, &["z"])), "Placeholder twice");
}

#[test]
fn an_unused_loop_variable_goes() {
    let text = "x = Placeholder\n y = Placeholder
        i = Enter x frame_name=l\n j = Enter y frame_name=l\n mi = Merge i ni\n mj = Merge j nj
        five = Const ^mi value=5\n less = Less mi five\n go = LoopCond less\n si = Switch mi go\n sj = Switch mj go
        a = AddV2 si:1 si:1\n b = Sub sj:1 si:1\n ni = NextIteration a\n nj = NextIteration b
        ei = Exit si\n ej = Exit sj\n z = Identity ei\n unused = Identity ej";
    let functional = functionalize(&module(text), None).unwrap();
    assert_eq!(count(&functional, "Sub"), 1);
    let trimmed = optimized(&functional, &["x", "y", "z"]);
    assert_eq!((count(&trimmed, "Sub"), behaviour(&trimmed, "z", [3, 0]).unwrap().0), (0, Some(6)));
}

fn frozen(source: &Module, keep: &Keep) -> (Module, Vec<(String, String)>) {
    let value = Tensor::scalar(4);
    let value_of = |node: &Node| {
        let name = ["v", "w"].into_iter().find(|name| *name == node.name)?;
        matches!(&*node.op, "VarHandleOp" | "VariableV2").then_some((name, &value))
    };
    let frozen = freeze(source, keep, &value_of).unwrap();
    frozen.module.graph.validate(&frozen.module.library).unwrap();
    (frozen.module, frozen.spoilers.into_iter().collect())
}

#[test]
fn a_shared_function_serves_a_frozen_variable_and_a_written_one() {
    let mut library = Library::default();
    let mut read = function("read", "r = ReadVariableOp x", "r:value:0");
    read.signature.inputs[0] = anabranch_graph::ArgDef::new("x", DataType::RESOURCE);
    library.add_def(read);
    let text =
        "x = Placeholder\n y = Placeholder\n v = VarHandleOp\n w = VarHandleOp\n p = Less x y
                s = Switch v p T=resource\n m = Merge s s:1 T=resource\n a = read m\n b = read w
                v/Assign = AssignVariableOp v x\n step = AssignAddVariableOp w x";
    let mut source = try_module(text, library).unwrap();
    let (result, spoilers) = frozen(&source, &Keep::everything());
    assert_eq!(spoilers, [("w".into(), "step".into())]);
    assert_eq!(
        ["VarHandleOp", "ReadVariableOp", "AssignVariableOp"].map(|op| count(&result, op)),
        [1, 1, 0]
    );

    let branch = Node::new("c", "If", ["p", "v"].map(|name| source.graph.find_port(name).unwrap()));
    let branch = branch
        .with("Tcond", DataType::BOOL)
        .with("Tin", Attr::list([DataType::RESOURCE]))
        .with("Tout", Attr::list([DataType::I32]));
    source
        .graph
        .add(
            branch
                .with("then_branch", FuncRef::new("read"))
                .with("else_branch", FuncRef::new("read")),
        )
        .unwrap();
    let (result, spoilers) = frozen(&source, &Keep::only(["x", "y", "a", "b", "c"]));
    assert_eq!(spoilers, []);
    assert_eq!(
        ["a", "b", "c"].map(|name| behaviour(&result, name, [0, 1]).unwrap().0),
        [Some(4); 3]
    );
}

#[test]
fn variables_whose_references_meet_stand_or_fall_together() {
    let source = module(
        "x = Placeholder\n v = VariableV2\n w = VariableV2\n m = RefMerge v w\n z = AddV2 m x\n step = AssignAdd w x",
    );
    assert_eq!(
        frozen(&source, &Keep::everything()).1,
        [("v".into(), "m".into()), ("w".into(), "step".into())]
    );
    assert_eq!(ops(&frozen(&source, &Keep::only(["z"])).0), "Placeholder Const Const Merge AddV2");
}
