//! cuDNN's recurrent layers, which models that were exported on a GPU hold, as loops.
//!
//! All weights come in one vector. For each layer and direction it has the gates' matrices for the
//! input and then those for the state. After all of those come the biases, in the same order.

use anabranch_ir::Combine;
use anabranch_tensor::{DType, Result, ensure};

use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("CudnnRNN", forward),
    several("CudnnRNNV2", forward),
    several("CudnnRNNV3", forward),
    several("CudnnRNNBackprop", backward),
    several("CudnnRNNBackpropV2", backward),
    several("CudnnRNNBackpropV3", backward),
    single("CudnnRNNCanonicalToParams", packed),
    single("CudnnRNNCanonicalToParamsV2", packed),
    several("CudnnRNNParamsToCanonical", unpacked),
    several("CudnnRNNParamsToCanonicalV2", unpacked),
    single("CudnnRNNParamsSize", |s| Ok(Network::of_inputs(s)?.len().cast(s.attr("S")?))),
];

struct Network<'a> {
    cell: &'a str,
    directions: usize,
    layers: usize,
    units: Term<'a>,
    features: Term<'a>,
}

/// One direction of one layer. Each pair is for the input and for the state, with all gates.
struct Weights<'a> {
    matrices: [Term<'a>; 2],
    biases: [Term<'a>; 2],
}

impl<'a> Network<'a> {
    fn new(s: NodeSite<'a>, layers: usize, [units, features]: [Term<'a>; 2]) -> Result<Self> {
        const MAX_LAYERS: usize = 1024;
        let is_plain =
            s.attr::<&str>("input_mode")? != "skip_input" && s.attr_or("num_proj", 0i64)? == 0;
        ensure!(is_plain, Unimplemented, "a skipped input or a projection is not supported");
        let is_automatic = s.attr::<&str>("input_mode")? == "auto_select";
        let may_skip = is_automatic && units.ne(features).as_flag() != Some(true);
        ensure!(!may_skip, Unimplemented, "an input that may be skipped is not supported");
        ensure!((1..=MAX_LAYERS).contains(&layers), "there cannot be {layers} layers");
        Ok(Self { cell: s.attr("rnn_mode")?, directions: directions(s)?, layers, units, features })
    }

    fn of_inputs(s: NodeSite<'a>) -> Result<Self> {
        let [layers, units, features] = s.inputs();
        Self::new(s, layers.known_int()? as usize, [units, features].map(Term::scalar_index))
    }

    fn gates(&self) -> i64 {
        match self.cell {
            "lstm" => 4,
            "gru" => 3,
            _ => 1,
        }
    }

    /// The columns of each pair of matrices.
    fn widths(&self) -> impl Iterator<Item = [Term<'a>; 2]> {
        let below = |at| {
            if at < self.directions { self.features } else { self.units * self.directions as i64 }
        };
        (0..self.layers * self.directions).map(move |at| [below(at), self.units])
    }

    fn len(&self) -> Term<'a> {
        let columns = self.widths().fold(self.units.site.int(0), |sum, [a, b]| sum + a + b + 2);
        columns * self.units * self.gates()
    }

    fn weights(&self, params: Term<'a>) -> Result<Vec<Weights<'a>>> {
        let (params, rows) = (params.expect_rank(1), self.units * self.gates());
        params
            .dim(0)
            .eq(self.len())
            .require("the weights do not fit the layers", &[params.dim(0), self.len()])?;
        let mut start = params.site.int(0);
        let mut next = |dims: &[Term<'a>]| {
            let (from, len) = (start, params.site.product(dims));
            start = from + len;
            params.slice(0, from, len).reshape(dims)
        };
        let matrices =
            Vec::from_iter(self.widths().map(|pair| pair.map(|width| next(&[rows, width]))));
        let with_biases = |matrices| Weights { matrices, biases: [(); 2].map(|()| next(&[rows])) };
        Ok(matrices.into_iter().map(with_biases).collect())
    }

    /// The next `[h, c]`, from what the input and the state give for all gates.
    fn step(&self, [given, own]: [Term<'a>; 2], [h, c]: [Term<'a>; 2]) -> [Term<'a>; 2] {
        match self.cell {
            "lstm" => {
                let [enter, forget, new, leave] = (given + own).parts(1);
                let c = forget.sigmoid() * c + enter.sigmoid() * new.tanh();
                [leave.sigmoid() * c.tanh(), c]
            }
            "gru" => {
                let (given, own) = (given.parts::<3>(1), own.parts::<3>(1));
                let [reset, keep] = [0, 1].map(|gate| (given[gate] + own[gate]).sigmoid());
                [keep * h + (1 - keep) * (given[2] + reset * own[2]).tanh(), c]
            }
            "rnn_relu" => [(given + own).relu(), c],
            _ => [(given + own).tanh(), c],
        }
    }

    /// The outputs and the last state of one direction of one layer. Past an example's length its
    /// state rests and its outputs are zeros.
    fn sweep(
        &self,
        x: Term<'a>,
        state: [Term<'a>; 2],
        Weights { matrices, biases }: &Weights<'a>,
        lengths: Option<Term<'a>>,
        backwards: bool,
    ) -> Result<Vec<Term<'a>>> {
        let (site, [steps, batch, _]) = (x.site, x.dims_of_rank()?);
        let apply = |side: usize, x: Term<'a>| {
            x.matmul_transposed(false, matrices[side], true) + biases[side]
        };
        let (given, outputs) = (apply(0, x), site.zeros(x.dtype(), &[steps, batch, self.units]));
        site.repeat(steps, &[outputs, state[0], state[1]], &|trip, carries| {
            let (time, old) =
                (if backwards { steps - 1 - trip } else { trip }, [carries[1], carries[2]]);
            let [h, c] = self.step([given.at(0, time), apply(1, old[0])], old);
            let [output, h, c] = match lengths.map(|lengths| time.lt(lengths.index()).expand(&[1]))
            {
                Some(is_on) => {
                    [h.only_where(is_on), is_on.select(h, old[0]), is_on.select(c, old[1])]
                }
                None => [h, h, c],
            };
            vec![carries[0].update_slice(0, time, 1, output.expand(&[0]), Combine::Set), h, c]
        })
    }
}

fn directions(s: NodeSite) -> Result<usize> {
    Ok(if s.attr::<&str>("direction")? == "bidirectional" { 2 } else { 1 })
}

/// The outputs, the last `h` and the last `c`. A cell that has no `c` gives zeros for it.
fn run<'a>(s: NodeSite<'a>, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    let (has_c, is_time_major) =
        (s.attr::<&str>("rnn_mode")? == "lstm", s.attr_or("time_major", true)?);
    let turned =
        |x: Term<'a>| if is_time_major { x.expect_rank(3) } else { x.transpose(&[1, 0, 2]) };
    let (mut x, h) = (turned(args[0]), turned(args[1]));
    let c = if has_c { turned(args[2]) } else { h.stop_gradient().zeros_like() };
    let network = Network::new(s, h.known_dim(0)? / directions(s)?, [h.dim(2), x.dim(2)])?;
    let drops = s.attr_or("is_training", true)? && s.float("dropout")? > 0.0 && network.layers > 1;
    ensure!(!drops, Unimplemented, "dropout between layers is not supported");
    let lengths = s.node().op.ends_with("V3").then(|| s.input(4).expect_rank(1));
    let mut sweeps: Vec<Vec<Term>> = vec![];
    for layer in network.weights(args[3])?.chunks(network.directions) {
        for (direction, weights) in layer.iter().enumerate() {
            let state = [h, c].map(|all| all.at(0, s.size(sweeps.len())));
            sweeps.push(network.sweep(x, state, weights, lengths, direction == 1)?);
        }
        x = s.concat(
            &Vec::from_iter(sweeps[sweeps.len() - layer.len()..].iter().map(|it| it[0])),
            2,
        );
    }
    let last = |part: usize| s.stack(&Vec::from_iter(sweeps.iter().map(|it| it[part])), 0);
    Ok([x, last(1), last(2)].map(turned).into())
}

/// The last outputs are space for the gradient op, which here needs none.
fn forward(s: NodeSite) -> Result<Vec<Term>> {
    let mut outputs = run(s, &s.inputs::<4>())?;
    outputs.extend([outputs[0].dtype(), DType::I8].map(|dtype| s.zeros(dtype, &[s.int(0)])));
    outputs.truncate(s.with(|cx| cx.output_types())?.len());
    Ok(outputs)
}

fn backward(s: NodeSite) -> Result<Vec<Term>> {
    let first_seed = if s.node().op.ends_with("V3") { 8 } else { 7 };
    let count = if s.attr::<&str>("rnn_mode")? == "lstm" { 3 } else { 2 };
    let seeds = Vec::from_iter((0..count).map(|at| s.input(first_seed + at)));
    s.pull_back(&s.inputs::<4>(), &seeds, &|args| Ok(run(s, args)?[..count].into()))
}

fn packed(s: NodeSite) -> Result<Term> {
    let len = Network::of_inputs(s)?.len();
    let parts = Vec::from_iter(s.all_inputs().into_iter().skip(3).map(Term::flatten));
    ensure!(!parts.is_empty(), "the weights are missing");
    Ok(s.concat(&parts, 0).reshape(&[len]))
}

fn unpacked(s: NodeSite) -> Result<Vec<Term>> {
    let network = Network::of_inputs(s)?;
    let (weights, units) = (network.weights(s.input(3))?, network.units);
    let whole =
        weights.iter().flat_map(|it| it.matrices).chain(weights.iter().flat_map(|it| it.biases));
    let gates = 0..network.gates();
    let parts = Vec::from_iter(
        whole.flat_map(|all| gates.clone().map(move |at| all.slice(0, units * at, units))),
    );
    let count = s.with(|cx| cx.output_types())?.len();
    ensure!(
        parts.len() == count,
        "the layers have {} weights and biases, not {count}",
        parts.len()
    );
    Ok(parts)
}
