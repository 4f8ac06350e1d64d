//! What a graph of integers and booleans means, in either form, straight from the definitions.
//! The invented op `Record` passes on its input and records that it ran.

use std::collections::HashMap;

use anabranch_graph::{FuncRef, Function, Graph, Library, Node, NodeId, Port};
use anabranch_tensor::Tensor;

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// The name, device and input of each run of a `Record`.
    pub log: Vec<(String, String, i32)>,
    /// Whether a Merge had two live inputs, so that either would have been right.
    pub is_ambiguous: bool,
    pub has_failed: bool,
}

/// The trip of each loop that a node is in, outermost first.
type Trips = Vec<usize>;
/// `None` for a dead node, and for a dead output.
type Outputs = Option<Vec<Option<i32>>>;

/// Runs every node, with `given` as the values of some, and gives the fetches.
pub fn evaluate(
    graph: &Graph,
    library: &Library,
    given: &[(NodeId, i32)],
    fetches: &[Port],
    trace: &mut Trace,
) -> Vec<Option<i32>> {
    let mut frames = vec![vec![]; graph.len()];
    for id in graph.topological_order().unwrap() {
        let source = graph[id].predecessors().find(|&from| !graph.is_back_edge(from, id));
        let mut frame: Vec<&str> = source.map_or(vec![], |from| frames[from.index()].clone());
        frame.truncate(frame.len() - usize::from(graph[id].is_exit()));
        frame.extend(graph[id].get_opt::<&str>("frame_name").unwrap());
        frames[id.index()] = frame;
    }
    let known = given.iter().map(|&(id, value)| ((id, vec![]), Some(vec![Some(value)]))).collect();
    let mut run = Run { graph, library, frames, known, trace };
    run.frame(&[], &[]);
    fetches.iter().map(|&port| run.value(port, &[])).collect()
}

pub fn call(
    function: &Function,
    library: &Library,
    args: &[i32],
    trace: &mut Trace,
) -> Vec<Option<i32>> {
    let given: Vec<_> = function.args.iter().copied().zip(args.iter().copied()).collect();
    evaluate(&function.body, library, &given, &function.results, trace)
}

struct Run<'a> {
    graph: &'a Graph,
    library: &'a Library,
    frames: Vec<Vec<&'a str>>,
    known: HashMap<(NodeId, Trips), Outputs>,
    trace: &'a mut Trace,
}

impl<'a> Run<'a> {
    fn frame(&mut self, frame: &[&'a str], trips: &[usize]) {
        for (id, node) in self.graph.iter() {
            let own = self.frames[id.index()].clone();
            if own == frame {
                self.outputs(id, trips);
            } else if node.op == "LoopCond" && own[..own.len() - 1] == *frame {
                for trip in 0..=self.last_trip(&own, trips) {
                    self.frame(&own, &[trips, &[trip]].concat());
                }
            }
        }
    }

    fn last_trip(&mut self, frame: &[&str], outer: &[usize]) -> usize {
        let is_test =
            |id: &NodeId| self.graph[*id].op == "LoopCond" && self.frames[id.index()] == frame;
        let test = self.graph.ids().find(is_test).unwrap().out(0);
        (0..).find(|&trip| self.value(test, &[outer, &[trip]].concat()) != Some(1)).unwrap()
    }

    fn value(&mut self, port: Port, trips: &[usize]) -> Option<i32> {
        self.outputs(port.node, trips)?[port.index]
    }

    fn outputs(&mut self, id: NodeId, trips: &[usize]) -> Outputs {
        let key = (id, trips.to_vec());
        if !self.known.contains_key(&key) {
            let outputs = self.compute(id, trips);
            self.known.insert(key.clone(), outputs);
        }
        self.known[&key].clone()
    }

    fn compute(&mut self, id: NodeId, trips: &[usize]) -> Outputs {
        let (node, mut trips) = (&self.graph[id], trips.to_vec());
        if node.is_merge() {
            return self.merge(node, trips);
        } else if node.op == "ControlTrigger" {
            return Some(vec![]);
        } else if node.is_enter() {
            trips.pop();
        } else if node.is_exit() {
            let frame = self.frames[node.inputs[0].node.index()].clone();
            trips.push(self.last_trip(&frame, &trips));
        }
        node.controls.iter().try_for_each(|&control| self.outputs(control, &trips).map(drop))?;
        let inputs: Vec<i32> =
            node.inputs.iter().map(|&port| self.value(port, &trips)).collect::<Option<_>>()?;
        if node.is_switch() {
            let count = node.get("num_outs").unwrap_or(2);
            return Some(
                (0..count)
                    .map(|arm| (arm == pick(inputs[1], count)).then_some(inputs[0]))
                    .collect(),
            );
        }
        Some(self.apply(node, inputs).into_iter().map(Some).collect())
    }

    fn merge(&mut self, node: &Node, mut trips: Trips) -> Outputs {
        let mut inputs = node.inputs.clone();
        if self.graph[inputs[inputs.len() - 1].node].is_next_iteration() {
            let trip = trips.last_mut().unwrap();
            inputs = vec![inputs[usize::from(*trip > 0)]];
            *trip = trip.saturating_sub(1);
        }
        let live: Vec<_> = (0..inputs.len())
            .filter_map(|index| Some((self.value(inputs[index], &trips)?, index)))
            .collect();
        self.trace.is_ambiguous |= live.len() > 1;
        live.first().map(|&(value, index)| vec![Some(value), Some(index as i32)])
    }

    fn call(&mut self, function: &FuncRef, args: &[i32]) -> Vec<i32> {
        let function = self.library.instantiate(function).unwrap();
        function.body.validate(self.library).unwrap();
        let results = call(&function, self.library, args, self.trace);
        self.trace.has_failed |= results.contains(&None);
        results.into_iter().map(Option::unwrap_or_default).collect()
    }

    fn apply(&mut self, node: &Node, mut inputs: Vec<i32>) -> Vec<i32> {
        let function = |name| node.get::<&FuncRef>(name).unwrap();
        match node.op.trim_start_matches("Stateless") {
            "Const" => {
                let value: Tensor = node.get("value").unwrap();
                vec![value.item::<bool>().map(i32::from).or(value.item()).unwrap_or_default()]
            }
            "AddV2" => vec![(inputs[0] + inputs[1]) % 7],
            "Sub" => vec![inputs[0] - inputs[1]],
            "Less" => vec![(inputs[0] < inputs[1]).into()],
            "Equal" => vec![(inputs[0] == inputs[1]).into()],
            "LogicalNot" => vec![1 - inputs[0]],
            "Record" => {
                // A rotated loop has a second copy of its test, with a suffix on each name.
                let name = node.name.split('_').next().unwrap();
                self.trace.log.push((name.into(), node.device.clone(), inputs[0]));
                inputs
            }
            "If" => self.call(
                function(if inputs[0] == 1 { "then_branch" } else { "else_branch" }),
                &inputs[1..],
            ),
            "Case" => {
                let branches: Vec<&FuncRef> = node.get("branches").unwrap();
                self.call(branches[pick(inputs[0], branches.len())], &inputs[1..])
            }
            "While" => {
                while self.call(function("cond"), &inputs) == [1] {
                    inputs = self.call(function("body"), &inputs);
                }
                inputs
            }
            "_Dataflow" | "PartitionedCall" | "StatefulPartitionedCall" => {
                self.call(function("f"), &inputs)
            }
            "_Undefined" => vec![-1000],
            "_DeadTensor" | "Assert" => {
                self.trace.has_failed = true;
                vec![0]
            }
            "Identity" | "IdentityN" | "NoOp" | "Enter" | "Exit" | "NextIteration" | "LoopCond"
            | "ToBool" => inputs,
            op => self.call(&self.library.callee(node).expect(op), &inputs),
        }
    }
}

fn pick(index: i32, count: usize) -> usize {
    usize::try_from(index).map_or(count - 1, |index| index.min(count - 1))
}
