//! A loop nest as a shader. Without reductions, each thread takes one step of it.
//!
//! All sizes and offsets are computed in wrapping 32-bit arithmetic, so a negative step needs no sign.

use std::sync::Arc;

use anabranch_plan::{Affine, Loops, Size, Store, Term, TermId};
use anabranch_tensor::{DType, Result};
use smallvec::SmallVec;

use super::reduction::{Accumulator, Team};
use crate::device::{Array, Shader, Stream};
use crate::wgsl::{self, Code, GROUP, Name, emit};

/// The unknowns follow these.
const PARAMS: [&str; 8] = ["code", "kept", "len", "size", "shift", "parts", "part_len", "spread"];

/// Its operands are the inputs, the results, and then the partial results of a long reduction.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pass {
    loops: Arc<Loops>,
    inputs: usize,
    results: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    Whole,
    /// Reduces each part of the reduced positions.
    Parts,
    /// Reduces what the parts gave.
    Totals,
}

/// One run of a nest.
pub struct Launch<'a> {
    pub loops: Arc<Loops>,
    /// The inputs, and then the results.
    pub operands: SmallVec<[&'a Array; 8]>,
    pub inputs: usize,
    pub unknowns: &'a [usize],
    pub extents: &'a [usize],
    /// What an integer out of an operation's domain fails with.
    pub failure_code: usize,
}

impl Launch<'_> {
    pub fn run(self, stream: &mut Stream) -> Result<()> {
        let Self { loops, operands, inputs, unknowns, extents, failure_code } = self;
        let count = |reduced| -> usize {
            let axes = loops.axes.iter().zip(extents);
            axes.filter(|(axis, _)| is_reduced(&loops, axis.reduced) == reduced)
                .map(|it| it.1)
                .product()
        };
        let (kept, len, results) = (count(false), count(true), operands.len() - inputs);
        let mut pass = Pass { loops, inputs, results, stage: Stage::Whole };
        let launch = |stream: &mut Stream,
                      pass: &Pass,
                      operands: &[&Array],
                      team: Team,
                      len: usize| {
            let Team { size, shift, parts } = team;
            let own =
                [failure_code, kept, len, size, shift, parts, len.div_ceil(parts), GROUP / size];
            let params: SmallVec<[_; 32]> = own.iter().chain(unknowns).copied().collect();
            wgsl::launch(stream, pass, operands, &params, team.groups(kept) * GROUP)
        };
        let team = Team::new(kept, len, pass.loops.axes.last().is_some_and(|it| it.reduced));
        if team.parts == 1 {
            return launch(stream, &pass, &operands, team, len);
        }
        let dtypes = reductions(&pass.loops).flat_map(|it| partial_dtypes(&pass.loops, it));
        let partials = dtypes.map(|dtype| stream.allocate(dtype, &[kept, team.parts]));
        let partials: Vec<_> = partials.collect::<Result<_>>()?;
        let operands: Vec<_> = operands.iter().copied().chain(&partials).collect();
        pass.stage = Stage::Parts;
        launch(stream, &pass, &operands, team, len)?;
        pass.stage = Stage::Totals;
        launch(stream, &pass, &operands, Team::along(team.parts), team.parts)
    }
}

pub fn reductions(loops: &Loops) -> impl Iterator<Item = TermId> {
    let reduces =
        |&term: &TermId| matches!(loops.terms[term].0, Term::Reduced(..) | Term::Winner(..));
    (0..loops.terms.len()).filter(reduces)
}

/// An axis counts as reduced only if some result needs the reduction.
fn is_reduced(loops: &Loops, marked: bool) -> bool {
    marked && reductions(loops).next().is_some()
}

/// What a reduction keeps: a value and, in a search, its position.
fn partial_dtypes(loops: &Loops, reduction: TermId) -> Vec<DType> {
    let term = &loops.terms[reduction].0;
    let position = matches!(term, Term::Winner(..)).then_some(DType::U32);
    [loops.terms[term.operands()[0]].1].into_iter().chain(position).collect()
}

impl Shader for Pass {
    fn source(&self) -> String {
        let names = vec![None; self.loops.terms.len()];
        let mut writer = Writer { code: Code::default(), pass: self, loops: &self.loops, names };
        writer.code.name_params(&PARAMS);
        if reductions(&self.loops).next().is_some() {
            writer.reduce();
        } else {
            writer.code.line("if thread >= kept { return; }");
            writer.counters("thread", false);
            writer.store(|_| true);
        }
        writer.code.finish()
    }
}

struct Writer<'a> {
    code: Code,
    pass: &'a Pass,
    loops: &'a Loops,
    /// The terms that are in scope.
    names: Vec<Option<Name>>,
}

impl Writer<'_> {
    /// A team of threads shares each kept position, or each part of one.
    fn reduce(&mut self) {
        let (loops, stage) = (self.loops, self.pass.stage);
        let mut operand = self.pass.inputs + self.pass.results;
        let mut accumulators = vec![];
        for term in reductions(loops) {
            let (Term::Reduced(op, _) | Term::Winner(op, ..)) = loops.terms[term].0 else {
                continue;
            };
            let dtypes = partial_dtypes(loops, term);
            accumulators.push((term, operand, Accumulator::new(&mut self.code, op, &dtypes)));
            operand += dtypes.len();
        }
        self.code.line("let member = (lane >> shift) & (size - 1u);");
        self.code.line("let team = select(lane & (spread - 1u), lane / size, shift == 0u);");
        self.code.line("let line = group / parts * spread + team;");
        self.code.line("let part = group % parts;");
        self.counters("line", false);

        self.code.line("let end = select(0u, min(len, (part + 1u) * part_len), line < kept);");
        self.code.line("for (var at = part * part_len + member; at < end; at += size) {");
        if stage != Stage::Totals {
            self.counters("at", true);
        }
        for (term, operand, accumulator) in &accumulators {
            let partial = |i| format!("load{}(line * len + at)", operand + i);
            let new: Vec<_> = match &loops.terms[*term].0 {
                _ if stage == Stage::Totals => (0..accumulator.parts.len()).map(partial).collect(),
                Term::Winner(_, of, at) => vec![self.term(*of), self.affine(at)],
                other => vec![self.term(other.operands()[0])],
            };
            accumulator.take(&mut self.code, &new);
        }
        if stage != Stage::Totals {
            self.store(|store| !store.after_reduction);
        }
        self.code.line("}");
        self.names.fill(None);

        accumulators.iter().for_each(|it| it.2.share(&mut self.code));
        self.code.line("if member != 0u || line >= kept { return; }");
        for (term, operand, accumulator) in &accumulators {
            for (i, name) in accumulator.parts.iter().enumerate() {
                if stage == Stage::Parts {
                    emit!(self.code, "store{}(line * parts + part, {});", operand + i, name.0);
                }
                self.names[*term] = Some(wgsl::cast(&name.0, name.1, loops.terms[*term].1));
            }
        }
        if stage != Stage::Parts {
            self.store(|store| store.after_reduction);
        }
    }

    /// Splits a position among the reduced axes, or among the others, into a counter for each.
    fn counters(&mut self, position: &str, reduced: bool) {
        let loops = self.loops;
        let chosen = |axis: &usize| is_reduced(loops, loops.axes[*axis].reduced) == reduced;
        let (axes, mut rest) =
            (Vec::from_iter((0..loops.axes.len()).filter(chosen)), position.into());
        for &axis in axes.iter().skip(1).rev() {
            let extent = self.size(&loops.axes[axis].extent);
            let outer = self.code.bind(format!("{rest} / max({extent}, 1u)"));
            emit!(self.code, "let i{axis} = {rest} - {outer} * {extent};");
            rest = outer;
        }
        if let Some(axis) = axes.first() {
            emit!(self.code, "let i{axis} = {rest};");
        }
    }

    /// Computes all that these stores write before the first of them, which may overwrite an input.
    fn store(&mut self, wanted: impl Fn(&Store) -> bool) {
        let stores = self.loops.stores.iter().filter(|store| wanted(store));
        for (store, value) in Vec::from_iter(stores.map(|store| (store, self.term(store.term)))) {
            let offset = self.affine(&store.offset);
            emit!(self.code, "store{}({offset}, {value});", self.pass.inputs + store.result);
        }
    }

    fn size(&mut self, size: &Size) -> Name {
        let product = |(factors, constant): (&[usize], i64)| {
            let factors = factors.iter().map(|it| self.code.param(PARAMS.len() + it));
            factors.fold(format!("{}u", constant as u32), |product, it| format!("{product} * {it}"))
        };
        let sum = size.products().map(product).reduce(|sum, it| format!("{sum} + {it}"));
        self.code.hoist(sum.unwrap_or("0u".into()))
    }

    fn affine(&mut self, at: &Affine) -> String {
        let mut sum = self.size(&at.start);
        for (axis, step) in at.steps.iter().enumerate() {
            if step.fixed() != Some(0) {
                sum = format!("{sum} + i{axis} * {}", self.size(step));
            }
        }
        sum
    }

    /// Emits a term, after whatever it needs that is not yet in scope.
    fn term(&mut self, root: TermId) -> Name {
        let mut needed = vec![false; root + 1];
        needed[root] = true;
        for term in (0..=root).rev() {
            needed[term] &= self.names[term].is_none();
            if needed[term] {
                self.loops.terms[term].0.operands().iter().for_each(|&it| needed[it] = true);
            }
        }
        for term in (0..=root).filter(|&term| needed[term]) {
            self.names[term] = Some(self.define(term));
        }
        self.names[root].clone().unwrap_or_default()
    }

    fn define(&mut self, term: TermId) -> Name {
        let (term, dtype) = &self.loops.terms[term];
        let operands: Vec<_> =
            term.operands().iter().flat_map(|&it| self.names[it].clone()).collect();
        let expression = match term {
            Term::Constant(bits) => return self.code.constant(*dtype, *bits),
            Term::Load { input, offset, .. } => {
                let load = format!("load{input}({})", self.affine(offset));
                match operands.first() {
                    Some(guard) => return self.code.guarded(*dtype, guard, &load),
                    None => load,
                }
            }
            Term::Position(at) => wgsl::cast(&format!("({})", self.affine(at)), DType::U32, *dtype),
            Term::Inside(at, size) => format!("({}) < {}", self.affine(at), self.size(size)),
            Term::Apply(prim, args) => {
                let (last, from) =
                    (&operands[args.len() - 1], self.loops.terms[args[args.len() - 1]].1);
                if let Some(invalid) = wgsl::domain_error(prim, from, last) {
                    emit!(self.code, "if {invalid} {{ fail(code); }}");
                }
                return self.code.apply(prim, from, &operands);
            }
            Term::Reduced(..) | Term::Winner(..) => unreachable!("named after its loop"),
        };
        self.code.bind(expression)
    }
}
