//! Random dataflow graphs, wired in ways that `tf.cond` never would, against their structured forms.

use anabranch_graph::{Library, Module, Port, functionalize, prepare};
use fastrand::Rng;

use crate::evaluate::{Trace, call, evaluate};
use crate::text::module;

struct Generator {
    rng: Rng,
    lines: Vec<String>,
}

/// The tensors of one frame.
#[derive(Clone, Default)]
struct Pool {
    /// Integers that are live whenever the frame's body is.
    sure: Vec<String>,
    /// Any integers.
    any: Vec<String>,
    predicates: Vec<String>,
}

impl Generator {
    fn add(&mut self, node: String) -> String {
        let name = format!("n{}", self.lines.len());
        self.lines.push(format!("{name} = {node}"));
        name
    }

    fn pick(&mut self, from: &[String]) -> String {
        from[self.rng.usize(..from.len())].clone()
    }

    fn logged(&mut self, value: &str) -> String {
        let device = self.rng.u8(..3);
        let log = self.add(format!("Record {value} device=/cpu:{device}"));
        self.add(format!("Identity {log}"))
    }

    fn compare_index(&mut self, merge: &str, pivot: &str, pool: &mut Pool) {
        let input = self.rng.u8(..3);
        let input = self.add(format!("Const ^{pivot} value={input}"));
        pool.predicates.push(self.add(format!("Equal {merge}:1 {input}")));
    }

    fn fill(&mut self, sure: Vec<String>, depth: usize) -> Pool {
        let mut pool = Pool { any: sure.clone(), sure, predicates: vec![] };
        for step in 0..self.rng.usize(3..14) {
            let (a, b) = (self.pick(&pool.any), self.pick(&pool.any));
            let (x, y) = (self.pick(&pool.sure), self.pick(&pool.sure));
            if step == 0 {
                pool.predicates.push(self.add(format!("Less {x} {y}")));
            }
            let p = self.pick(&pool.predicates);
            match self.rng.u8(..14) {
                0 => pool.predicates.push(self.add(format!("Less {a} {b}"))),
                1 => pool.predicates.push(self.add(format!("LogicalNot {p}"))),
                2 => pool.predicates.push(self.add(format!("Const ^{x} value={}", step % 2 == 0))),
                3 => pool.any.push(self.add(format!("AddV2 {a} {b}"))),
                4 => pool.any.push(self.logged(&a)),
                5 => pool.any.push(self.add(format!("Identity {a} ^{b}"))),
                6 | 7 => {
                    let switch = self.add(format!("Switch {a} {p}"));
                    pool.any.extend([format!("{switch}:0"), format!("{switch}:1")]);
                }
                8 => {
                    let merge = self.add(format!("Merge {a} {b}"));
                    pool.any.extend([format!("{merge}:0"), format!("{merge}:1")]);
                    self.compare_index(&merge, &x, &mut pool);
                }
                9 => {
                    let trigger = self.add(format!("ControlTrigger ^{a}"));
                    pool.sure.push(self.add(format!("AddV2 {x} {y} ^{trigger}")));
                }
                10 => {
                    let switch = self.add(format!("_SwitchN {x} {y} num_outs=3"));
                    let arms = [0, 1, 2].map(|arm| self.logged(&format!("{switch}:{arm}")));
                    let merge = self.add(format!("Merge {}", arms.join(" ")));
                    self.compare_index(&merge, &x, &mut pool);
                    pool.sure.push(merge);
                    pool.any.extend(arms);
                }
                11 => {
                    let switch = self.add(format!("Switch {x} {p}"));
                    let arms = [(0, a), (1, b)]
                        .map(|(arm, v)| self.add(format!("AddV2 {switch}:{arm} {v}")));
                    pool.any.push(self.add(format!("Merge {}", arms.join(" "))));
                    pool.any.extend(arms);
                }
                _ if depth < 2 && step % 2 == 0 => pool.any.push(self.looped(&a, &b, depth)),
                _ if depth < 2 => pool.sure.push(self.looped(&x, &y, depth)),
                _ => pool.sure.push(self.add(format!("AddV2 {x} {y}"))),
            }
            pool.any.push(self.pick(&pool.sure));
        }
        pool
    }

    /// A loop of up to three trips, whose body uses values from its test.
    fn looped(&mut self, start: &str, captured: &str, depth: usize) -> String {
        let start = self.add(format!("AddV2 {start} {captured}"));
        let (frame, trips) = (format!("frame_name={start}"), self.rng.u8(..4));
        let counter = self.add(format!("Const ^{start} value={trips}"));
        let captured = self.add(format!("Enter {captured} {frame} is_constant=true"));
        let [counter, value] = [counter, start].map(|first| {
            let enter = self.add(format!("Enter {first} {frame}"));
            self.add(format!("Merge {enter} next/n{}", self.lines.len()))
        });
        let mut shared = self.add(format!("AddV2 {value} {captured}"));
        if self.rng.bool() {
            shared = self.logged(&shared);
        }
        let zero = self.add(format!("Const ^{counter} value=0"));
        let test = self.add(format!("Less {zero} {counter}"));
        let test = self.add(format!("LoopCond {test}"));
        let switches = [&counter, &value].map(|merge| self.add(format!("Switch {merge} {test}")));
        let [left, inside] =
            switches.each_ref().map(|switch| self.add(format!("Identity {switch}:1")));
        let one = self.add(format!("Const ^{left} value=1"));
        let shared = self.add(format!("AddV2 {shared} {left}"));
        let pool = self.fill(vec![inside, shared], depth + 1);
        let left = self.add(format!("Sub {left} {one}"));
        let (next, awaited) = (self.pick(&pool.sure), self.pick(&pool.any));
        let trigger = self.add(format!("ControlTrigger ^{awaited}"));
        self.lines.push(format!("next/{counter} = NextIteration {left} ^{trigger}"));
        self.lines.push(format!("next/{value} = NextIteration {next}"));
        self.add(format!("Exit {}", switches[1]))
    }
}

/// A graph of `x` and `y`, its text, and a tensor to fetch. `all` needs every tensor outside loops.
pub fn sample(seed: u64) -> (String, String) {
    let lines = vec!["x = Placeholder".into(), "y = Placeholder".into()];
    let mut generator = Generator { rng: Rng::with_seed(seed), lines };
    let pool = generator.fill(vec!["x".into(), "y".into()], 0);
    let fetch = generator.pick(&pool.any);
    let controls: Vec<_> =
        pool.any.iter().chain(&pool.sure).map(|name| format!("^{name}")).collect();
    generator.lines.push(format!("all = ControlTrigger {}", controls.join(" ")));
    generator.rng.shuffle(&mut generator.lines);
    (generator.lines.join("\n"), fetch)
}

/// The module without the nodes that `fetch` and `all` do not need.
pub fn needed(text: &str, fetch: &str) -> Module {
    let graph = module(text).graph;
    let mut pending =
        ["x", "y", "all", fetch].map(|name| graph.find_port(name).unwrap().node).to_vec();
    let mut lines: Vec<_> = text.lines().map(|line| (line, false)).collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut lines[id.index()].1, true) {
            pending.extend(graph[id].predecessors());
        }
    }
    module(&lines.iter().filter(|line| line.1).map(|line| line.0).collect::<Vec<_>>().join("\n"))
}

fn outcome(run: impl FnOnce(&mut Trace) -> Vec<Option<i32>>) -> Option<(Option<i32>, Trace)> {
    let mut trace = Trace::default();
    let value = run(&mut trace)[0].filter(|_| !trace.has_failed);
    trace.log.sort();
    (!trace.is_ambiguous).then_some((value, Trace { has_failed: false, ..trace }))
}

pub fn run(module: &Module, fetch: &str, [x, y]: [i32; 2]) -> Option<(Option<i32>, Trace)> {
    let Module { graph, library, .. } = module;
    let given = [(graph.find("x").unwrap(), x), (graph.find("y").unwrap(), y)];
    outcome(|trace| evaluate(graph, library, &given, &[graph.find_port(fetch).unwrap()], trace))
}

fn has_dataflow(library: &Library) -> bool {
    let ops = |name| library.def(name).unwrap().nodes.iter().any(|node| node.op == "LoopCond");
    library.names().any(ops)
}

#[test]
fn structured_forms_keep_results_deadness_effects_and_devices() {
    let count = 100;
    let (mut compared, mut unstructured) = (0, 0);
    for seed in 0..count {
        let (text, fetch) = sample(seed);
        let source = needed(&text, &fetch);
        let port = |name| -> Port { source.graph.find_port(name).unwrap() };
        let prepared =
            prepare(&source, &[port("x"), port("y")], &[port(&fetch)], &[port("all").node])
                .unwrap();
        let functional = functionalize(
            &source,
            Some(&["x:0", "y:0", "all", &source.graph.port_name(port(&fetch))].map(String::from)),
        );
        unstructured += u64::from(has_dataflow(&prepared.library));
        assert_eq!(
            functional.is_err(),
            has_dataflow(&prepared.library),
            "seed {seed}: {functional:?}"
        );
        for inputs in [[0, 1], [5, 2], [1, 1], [2, 6]] {
            let Some(expected) = run(&source, &fetch, inputs) else { continue };
            let got = outcome(|trace| call(&prepared.main, &prepared.library, &inputs, trace));
            assert_eq!(got.as_ref(), Some(&expected), "seed {seed}, prepared");
            if let Ok(functional) = &functional {
                assert!(!functional.graph.nodes().iter().any(|node| node.is_dataflow()));
                assert_eq!(
                    run(functional, &fetch, inputs),
                    Some(expected),
                    "seed {seed}, functionalized"
                );
            }
            compared += 1;
        }
    }
    assert!(
        compared > count && unstructured < count / 20,
        "{compared} compared, {unstructured} unstructured"
    );
}
