//! RNN, GRU and LSTM, as loops. The inputs' share of every step is one product before the loop.

use anabranch_ir::{Combine, Unary};
use anabranch_library::formula::{Site, Term};
use anabranch_tensor::{Result, bail, ensure};

use super::contrib::quantized_matmul;
use super::elementwise::{elu, hard_sigmoid, leaky_relu, softsign, thresholded};
use super::products::matmul;
use super::{NodeSite, Op, several};

pub const OPS: &[Op] = &[
    several("RNN", |s| unroll(s, &["Tanh"], 1, simple)),
    several("GRU", |s| unroll(s, &["Sigmoid", "Tanh"], 1, gated)),
    several("LSTM", lstm),
    several("com.microsoft.DynamicQuantizeLSTM", lstm),
];

fn lstm(s: NodeSite<'_>) -> Result<Vec<Term<'_>>> {
    unroll(s, &["Sigmoid", "Tanh", "Tanh"], 2, long_short)
}

/// The weights of one direction.
#[derive(Clone, Copy)]
struct Weights<'a> {
    /// `[inputs, gates * hidden]`
    matrix: Term<'a>,
    /// The scale and the zero point, if it is quantized.
    grid: Option<(Term<'a>, Option<Term<'a>>)>,
}

impl<'a> Weights<'a> {
    /// Those of the input if `which` is 0, and of the state if it is 1.
    fn of(s: NodeSite<'a>, which: usize, direction: Term<'a>) -> Self {
        let matrix = s.input(1 + which).expect_rank(3).at(0, direction);
        let own = |position| s.optional(position).map(|it: Term<'a>| it.at(0, direction));
        match own(8 + 2 * which) {
            Some(scale) => Self { matrix, grid: Some((scale, own(9 + 2 * which))) },
            None => Self { matrix: matrix.widened().transpose(&[1, 0]), grid: None },
        }
    }

    fn apply(self, x: Term<'a>) -> Result<Term<'a>> {
        match self.grid {
            Some((scale, zero)) => quantized_matmul(x, self.matrix, scale, zero),
            None => matmul(x, self.matrix),
        }
    }
}

type Function = fn(Term, f64, f64) -> Term;

/// A function with its two parameters.
#[derive(Clone, Copy)]
struct Activation(Function, [f64; 2]);

/// What one direction computes with.
struct Cell<'a> {
    s: NodeSite<'a>,
    direction: Term<'a>,
    recurrence: Weights<'a>,
    /// The bias of the recurrent product, unless it has been added to the inputs' share.
    bias: Option<Term<'a>>,
    activations: Vec<Activation>,
    clip: Option<f64>,
}

/// From the inputs' share and the states to the next states, of which the first is the output.
type Step = for<'a> fn(&Cell<'a>, Term<'a>, &[Term<'a>]) -> Result<Vec<Term<'a>>>;

impl<'a> Cell<'a> {
    fn apply(&self, which: usize, x: Term<'a>) -> Term<'a> {
        let Activation(function, [alpha, beta]) = self.activations[which];
        function(x, alpha, beta)
    }

    fn gate(&self, which: usize, x: Term<'a>) -> Term<'a> {
        self.apply(which, self.clip.map_or(x, |limit| x.clamp(-limit, limit)))
    }
}

fn simple<'a>(cell: &Cell<'a>, share: Term<'a>, states: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    Ok(vec![cell.gate(0, share + cell.recurrence.apply(states[0])?)])
}

fn gated<'a>(cell: &Cell<'a>, share: Term<'a>, states: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    let (h, [update, reset, new]) = (states[0], share.parts(1));
    let resets_last = cell.s.attr_or("linear_before_reset", false)?;
    let (size, weights) = (h.dim(1), cell.recurrence.matrix);
    let own = h.matmul(if resets_last { weights } else { weights.slice(1, 0, size * 2) });
    let own = cell.bias.map_or(own, |bias| own + bias);
    let part = |number: i64| own.slice(1, size * number, size);
    let (update, reset) = (cell.gate(0, update + part(0)), cell.gate(0, reset + part(1)));
    let kept = match resets_last {
        true => reset * part(2),
        false => (reset * h).matmul(weights.slice(1, size * 2, size)),
    };
    Ok(vec![(1 - update) * cell.gate(1, new + kept) + update * h])
}

fn long_short<'a>(cell: &Cell<'a>, share: Term<'a>, states: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    let [input, output, forget, new] = (share + cell.recurrence.apply(states[0])?).parts(1);
    let peepholes = cell.s.optional(7).map(|it| it.at(0, cell.direction).widened().parts::<3>(0));
    let gate = |x: Term<'a>, which: usize, memory: Term<'a>| {
        cell.gate(0, peepholes.map_or(x, |weights| x + weights[which] * memory))
    };
    let input = gate(input, 0, states[1]);
    let is_coupled = cell.s.attr_or("input_forget", false)?;
    let forget = if is_coupled { 1 - input } else { gate(forget, 2, states[1]) };
    let memory = forget * states[1] + input * cell.gate(1, new);
    Ok(vec![gate(output, 1, memory) * cell.apply(2, memory), memory])
}

/// Those of all directions. Each takes as many of the alphas and betas as it has parameters.
fn activations(
    s: NodeSite,
    defaults: &[&'static str],
    directions: usize,
) -> Result<Vec<Activation>> {
    let names = s.attr_or("activations", defaults.repeat(directions))?;
    let count = defaults.len() * directions;
    ensure!(names.len() >= count, "{count} activations are needed, not {}", names.len());
    let mut alphas = s.attr_or::<&[f32]>("activation_alpha", &[])?.iter();
    let mut betas = s.attr_or::<&[f32]>("activation_beta", &[])?.iter();
    let activation = |name: &&str| {
        let (function, defaults): (Function, &[f64]) = match &*name.to_ascii_lowercase() {
            "relu" => (|x, _, _| x.relu(), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "softsign" => (|x, _, _| softsign(x), &[]),
            "softplus" => (|x, _, _| x.unary(Unary::Softplus), &[]),
            "elu" => (|x, alpha, _| elu(x, alpha), &[1.0]),
            "leakyrelu" => (|x, alpha, _| leaky_relu(x, alpha), &[0.01]),
            "thresholdedrelu" => (|x, alpha, _| thresholded(x, alpha), &[1.0]),
            "affine" => (|x, alpha, beta| alpha * x + beta, &[1.0, 0.0]),
            "scaledtanh" => (|x, alpha, beta| alpha * (beta * x).tanh(), &[1.0, 1.0]),
            "hardsigmoid" => (hard_sigmoid, &[0.2, 0.5]),
            _ => bail!(Unimplemented, "the activation '{name}' is not supported"),
        };
        let mut parameters = [0.0; 2];
        for ((it, &default), given) in
            parameters.iter_mut().zip(defaults).zip([&mut alphas, &mut betas])
        {
            *it = given.next().map_or(default, |&given| given.into());
        }
        Ok(Activation(function, parameters))
    };
    names[..count].iter().map(activation).collect()
}

fn unroll<'a>(
    s: NodeSite<'a>,
    defaults: &[&'static str],
    states: usize,
    step: Step,
) -> Result<Vec<Term<'a>>> {
    let backwards: &[bool] = match s.word("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let batch_axis = usize::from(!s.attr_or("layout", false)?);
    let time_major = |x: Term<'a>| x.expect_rank(3).move_axis(batch_axis, 1).widened();
    let (x, activations) = (time_major(s.input(0)), activations(s, defaults, backwards.len())?);
    let (steps, zero) = (x.dim(0), s.zero(x.dtype()));
    let lengths = s.optional(4).map(|lengths| lengths.expect_rank(1).index().expand(&[1]));
    lengths
        .map(|it| (it.ge(0) & it.le(steps)).require("a length is out of range", &[it]))
        .transpose()?;
    let mut outputs = vec![vec![]; 1 + states];
    for (number, &is_backward) in backwards.iter().enumerate() {
        let direction = s.size(number);
        let [weights, recurrence] = [0, 1].map(|which| Weights::of(s, which, direction));
        let (mut shares, mut bias) = (weights.apply(x)?, None);
        if let Some([outer, inner]) = s.optional(3).map(|it| it.at(0, direction).widened().parts(0))
        {
            bias = s.attr_or("linear_before_reset", false)?.then_some(inner);
            shares = shares + if bias.is_some() { outer } else { outer + inner };
        }
        let activations = activations[number * defaults.len()..].into();
        let cell = Cell { s, direction, recurrence, bias, activations, clip: s.attr_opt("clip")? };
        let dims = [x.dim(1), recurrence.matrix.dim(0)];
        let first =
            |state| s.optional(5 + state).map_or(zero, |it| time_major(it).at(0, direction));
        let firsts = Vec::from_iter((0..states).map(|state| first(state).broadcast(&dims)));
        let mut results = sweep(*s, steps, is_backward, &firsts, &dims, &|time, old| {
            let new = step(&cell, shares.at(0, time), old)?;
            let Some(is_live) = lengths.map(|lengths| time.lt(lengths)) else {
                return Ok((new[0], new));
            };
            let kept = new.iter().zip(old).map(|(&new, &old)| is_live.select(new, old));
            Ok((new[0].only_where(is_live), kept.collect()))
        })?;
        for state in &mut results[1..] {
            *state = lengths.map_or(*state, |lengths| state.only_where(lengths.gt(0)));
        }
        outputs.iter_mut().zip(results).for_each(|(all, result)| all.push(result));
    }
    let joined = |(position, parts): (usize, &Vec<Term<'a>>)| {
        let axis = usize::from(position == 0);
        let y = s.stack(parts, axis).cast(s.input(0).dtype());
        if batch_axis == 1 { y } else { y.move_axis(axis + 1, 0) }
    };
    Ok(outputs.iter().enumerate().map(joined).collect())
}

/// A step's output, and the next states.
pub type Stepped<'a> = Result<(Term<'a>, Vec<Term<'a>>)>;

/// The outputs of all steps, each of which has the sizes `row`, and then the last states.
pub fn sweep<'a>(
    s: Site<'a>,
    steps: Term<'a>,
    is_backward: bool,
    states: &[Term<'a>],
    row: &[Term<'a>],
    step: &dyn Fn(Term<'a>, &[Term<'a>]) -> Stepped<'a>,
) -> Result<Vec<Term<'a>>> {
    // A model that streams takes one step in each call.
    if steps.as_int() == Some(1) {
        return step(s.int(0), states).map(|(y, last)| [vec![y.expand(&[0])], last].concat());
    }
    let inits = [&[s.zeros(states[0].dtype(), &[&[steps], row].concat())], states].concat();
    s.repeat(steps, &inits, &|trip, carries| {
        let time = if is_backward { steps - 1 - trip } else { trip };
        match step(time, &carries[1..]) {
            Ok((y, next)) => [vec![carries[0].scatter(time, y, Combine::Set)], next].concat(),
            Err(error) => vec![s.attempt(|| Err(error))],
        }
    })
}
