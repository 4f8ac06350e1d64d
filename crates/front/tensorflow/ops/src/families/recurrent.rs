//! The fused LSTM and GRU cells, and the LSTM over a whole sequence.

use anabranch_ir::Combine;
use anabranch_tensor::Result;

use crate::formula::{NodeSite, Term, several};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("LSTMBlockCell", |s| {
        let [x, cs, h, w, wci, wcf, wco, bias] = s.inputs();
        let gates = s.concat(&[x, h], 1).matmul(w) + bias;
        Ok(Lstm::new(s, Order::Icfo, [wci, wcf, wco])?.step(gates, cs).into())
    }),
    several("LSTMBlockCellGrad", lstm_cell_grad),
    several("BlockLSTM", |s| block_lstm(s, Order::Icfo)),
    several("BlockLSTMV2", |s| block_lstm(s, Order::Ifco)),
    several("BlockLSTMGrad", |s| block_lstm_grad(s, Order::Icfo)),
    several("BlockLSTMGradV2", |s| block_lstm_grad(s, Order::Ifco)),
    several("GRUBlockCell", gru_cell),
    several("GRUBlockCellGrad", gru_cell_grad),
];

/// The order of the input, cell, forget and output gates in the weights.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Icfo,
    Ifco,
}

struct Lstm<'a> {
    order: Order,
    /// For the input, forget and output gates.
    peepholes: Option<[Term<'a>; 3]>,
    forget_bias: f64,
    clip: f64,
}

impl<'a> Lstm<'a> {
    fn new(s: NodeSite<'a>, order: Order, peepholes: [Term<'a>; 3]) -> Result<Self> {
        Ok(Self {
            order,
            peepholes: s.attr::<bool>("use_peephole")?.then_some(peepholes),
            forget_bias: s.attr_or("forget_bias", 0f32)?.into(),
            clip: s.attr_or("cell_clip", 0f32)?.into(),
        })
    }

    /// Changes gates between the weights' order and input, cell, forget, output.
    fn reorder(&self, [i, a, b, o]: [Term<'a>; 4]) -> [Term<'a>; 4] {
        if self.order == Order::Icfo { [i, a, b, o] } else { [i, b, a, o] }
    }

    fn peek(&self, gate: usize, sum: Term<'a>, cs: Term<'a>) -> Term<'a> {
        self.peepholes.map_or(sum, |weights| sum + cs * weights[gate])
    }

    /// Gives `i, cs, f, o, ci, co, h`. As in TensorFlow, clipping leaves the derivative alone.
    fn step(&self, gates: Term<'a>, previous: Term<'a>) -> [Term<'a>; 7] {
        let [i, ci, f, o] = self.reorder(gates.parts(1));
        let (i, ci) = (self.peek(0, i, previous).sigmoid(), ci.tanh());
        let f = self.peek(1, f + self.forget_bias, previous).sigmoid();
        let mut cs = i * ci + f * previous;
        if self.clip > 0.0 {
            cs = cs.clamp(-self.clip, self.clip).with_gradient(&[cs], |dy| vec![dy]);
        }
        let (o, co) = (self.peek(2, o, cs).sigmoid(), cs.tanh());
        [i, cs, f, o, ci, co, o * co]
    }

    /// The cotangents of the previous cell state, the gates and the three peepholes.
    fn step_back(
        &self,
        previous: Term<'a>,
        [i, cs, f, o, ci, co]: [Term<'a>; 6],
        [dcs, dh]: [Term<'a>; 2],
    ) -> [Term<'a>; 5] {
        let d_o = o * (1 - o) * dh * co;
        let dcs = self.peek(2, (1 - co * co) * dh * o + dcs, d_o);
        let (di, dci, df) =
            (i * (1 - i) * dcs * ci, (1 - ci * ci) * dcs * i, f * (1 - f) * dcs * previous);
        let [dwci, dwcf, dwco] = [di * previous, df * previous, d_o * cs].map(|terms| {
            if self.peepholes.is_some() {
                terms.sum(&[0])
            } else {
                i.site.zeros(i.dtype(), &[i.dim(1)])
            }
        });
        let gates = i.site.concat(&self.reorder([di, dci, df, d_o]), 1);
        [self.peek(1, self.peek(0, dcs * f, di), df), gates, dwci, dwcf, dwco]
    }
}

fn lstm_cell_grad(s: NodeSite) -> Result<Vec<Term>> {
    let [_, previous, _, _, wci, wcf, wco, _, saved @ .., dcs, dh] = s.inputs::<16>();
    Ok(Lstm::new(s, Order::Icfo, [wci, wcf, wco])?.step_back(previous, saved, [dcs, dh]).into())
}

/// `sequence` with one step replaced.
fn set_step<'a>(sequence: Term<'a>, t: Term<'a>, step: Term<'a>) -> Term<'a> {
    sequence.update_slice(0, t, 1, step.expand(&[0]), Combine::Set)
}

/// Steps past `seq_len_max` are zeros.
fn block_lstm(s: NodeSite, order: Order) -> Result<Vec<Term>> {
    let [len, x, cs, h, w, wci, wcf, wco, bias] = s.inputs();
    let (lstm, [steps, batch, features]) =
        (Lstm::new(s, order, [wci, wcf, wco])?, x.dims_of_rank()?);
    let (cs, h) = (cs.expect_rank(2), h.expect_rank(2));
    let cells = cs.dim(1);
    let projected = x.reshape(&[steps * batch, features]).matmul(w.slice(0, 0, features)) + bias;
    let (projected, recurrent) =
        (projected.reshape(&[steps, batch, cells * 4]), w.slice(0, features, w.dim(0) - features));
    let inits = [vec![cs, h], vec![s.zeros(x.dtype(), &[steps, batch, cells]); 7]].concat();
    let results = s.repeat(len.scalar_index(), &inits, &|t, carries| {
        let outputs = lstm.step(projected.at(0, t) + carries[1].matmul(recurrent), carries[0]);
        let sequences = carries[2..].iter().zip(outputs).map(|(&all, step)| set_step(all, t, step));
        [outputs[1], outputs[6]].into_iter().chain(sequences).collect()
    })?;
    Ok(results[2..].into())
}

fn block_lstm_grad(s: NodeSite, order: Order) -> Result<Vec<Term>> {
    let [len, x, cs0, h0, w, wci, wcf, wco, _, saved @ .., h, dcs, dh] = s.inputs::<18>();
    let (lstm, [steps, batch, features]) =
        (Lstm::new(s, order, [wci, wcf, wco])?, x.dims_of_rank()?);
    let (len, cells) = (len.scalar_index(), cs0.expect_rank(2).dim(1));
    let [previous_cs, previous_h] = [(cs0, saved[1]), (h0, h)]
        .map(|(first, all)| s.concat(&[first.expand(&[0]), all], 0).slice(0, 0, steps));
    let recurrent = w.slice(0, features, cells);
    let mut inits =
        vec![cs0.zeros_like(), h0.zeros_like(), s.zeros(x.dtype(), &[steps, batch, cells * 4])];
    inits.extend([s.zeros(x.dtype(), &[cells]); 3]);
    let results = s.repeat(len, &inits, &|trip, carries| {
        let t = len - 1 - trip;
        let cotangents = [carries[0] + dcs.at(0, t), carries[1] + dh.at(0, t)];
        let [dcs, gates, dwci, dwcf, dwco] =
            lstm.step_back(previous_cs.at(0, t), saved.map(|all| all.at(0, t)), cotangents);
        let dh = gates.matmul_transposed(false, recurrent, true);
        vec![
            dcs,
            dh,
            set_step(carries[2], t, gates),
            carries[3] + dwci,
            carries[4] + dwcf,
            carries[5] + dwco,
        ]
    })?;
    let gates = results[2].reshape(&[steps * batch, cells * 4]);
    let dx = gates.matmul_transposed(false, w.slice(0, 0, features), true).reshape_as(x.shape());
    let inputs = s.concat(&[x, previous_h], 2).reshape(&[steps * batch, features + cells]);
    let dw = inputs.matmul_transposed(true, gates, false);
    Ok(vec![dx, results[0], results[1], dw, results[3], results[4], results[5], gates.sum(&[0])])
}

fn gru_cell(s: NodeSite) -> Result<Vec<Term>> {
    let [x, h, w_gates, w_candidate, b_gates, b_candidate] = s.inputs();
    let [r, u] = (s.concat(&[x, h], 1).matmul(w_gates) + b_gates).sigmoid().parts(1);
    let c = (s.concat(&[x, h * r], 1).matmul(w_candidate) + b_candidate).tanh();
    Ok(vec![r, u, c, u * (h - c) + c])
}

fn gru_cell_grad(s: NodeSite) -> Result<Vec<Term>> {
    let [x, h, w_gates, w_candidate, _, _, r, u, c, dh] = s.inputs();
    let (features, cells) = (x.dim(1), h.dim(1));
    let (dc, du) = (dh * (1 - u) * (1 - c * c), dh * (h - c) * u * (1 - u));
    let via_candidate = dc.matmul_transposed(false, w_candidate, true);
    let dhr = via_candidate.slice(1, features, cells);
    let gates = s.concat(&[dhr * h * r * (1 - r), du], 1);
    let via_gates = gates.matmul_transposed(false, w_gates, true);
    let dx = via_gates.slice(1, 0, features) + via_candidate.slice(1, 0, features);
    Ok(vec![dx, via_gates.slice(1, features, cells) + dhr * r + dh * u, dc, gates])
}
