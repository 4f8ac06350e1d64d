//! Sums of products over named or paired axes, as transposes and matrix products.

use anabranch_tensor::{DType, Result, bail, ensure};

use crate::formula::Term;

/// Whether an axis of size 1 may meet a longer one of the same letter, as it may in NumPy.
#[derive(Clone, Copy, PartialEq)]
pub enum Sizes {
    Equal,
    Broadcast,
}

/// The operands are contracted from left to right. Without a `->`, the result has the axes of the
/// ellipsis and then the letters that come once, in order.
pub fn einsum<'a>(equation: &str, operands: &[Term<'a>], sizes: Sizes) -> Result<Term<'a>> {
    let equation = equation.replace(' ', "");
    let (inputs, output) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, output.to_string()),
        None => {
            let is_single = |&c: &char| c.is_alphabetic() && equation.matches(c).count() == 1;
            let mut letters: Vec<_> = equation.chars().filter(is_single).collect();
            letters.sort_unstable();
            (&*equation, "...".chars().chain(letters).collect())
        }
    };
    let texts: Vec<_> = inputs.split(',').collect();
    ensure!(texts.len() == operands.len(), "'{equation}' does not take {} inputs", operands.len());
    let operands = operands.iter().zip(texts).map(|(&term, text)| Labelled::new(term, text));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    let spread = |x: &Labelled| x.labels.iter().filter(|l| matches!(l, Label::Ellipsis(_))).count();
    let spread = operands.iter().map(spread).max().unwrap_or(0);
    ensure!(spread == 0 || output.contains("..."), "the output of '{equation}' needs an ellipsis");
    let output = labels(&output, spread);
    operands.reverse();
    let Some(mut result) = operands.pop() else { bail!("'{equation}' has no operand") };
    while let Some(next) = operands.pop() {
        let later = operands.iter().flat_map(|operand| &operand.labels);
        let kept = Vec::from_iter(output.iter().chain(later).copied());
        let first = result.reduce(|label| kept.contains(&label) || next.axis(label).is_some())?;
        let next = next.reduce(|label| kept.contains(&label) || first.axis(label).is_some())?;
        result = first.contract(next, &kept, sizes)?;
    }
    result.reduce(|label| output.contains(&label))?.finish(&output)
}

/// Each of `summed` and `shared` pairs an axis of `a` with one of `b`. The result has the shared
/// axes, then the others of `a`, then those of `b`.
pub fn contract<'a>(
    [a, b]: [Term<'a>; 2],
    summed: &[[usize; 2]],
    shared: &[[usize; 2]],
) -> Result<Term<'a>> {
    let rank = a.rank()?;
    let ours = Vec::from_iter((0..rank).map(Label::Number));
    let mut theirs = Vec::from_iter((rank..rank + b.rank()?).map(Label::Number));
    for &[own, other] in summed.iter().chain(shared) {
        ensure!(own < rank && other < theirs.len(), "an axis to contract is out of range");
        theirs[other] = ours[own];
    }
    let unpaired = |label: &&Label| ours.contains(label) != theirs.contains(label);
    let free = ours.iter().chain(&theirs).filter(unpaired).copied();
    let output = Vec::from_iter(shared.iter().map(|&[own, _]| ours[own]).chain(free));
    let [a, b] = [(a, ours), (b, theirs)].map(|(term, labels)| Labelled { term, labels });
    a.contract(b, &output, Sizes::Equal)?.finish(&output)
}

/// An axis in an equation. Those of an ellipsis count from its end, and broadcast.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    Number(usize),
    Ellipsis(usize),
}

/// The labels that `text` gives, with `spread` of them for an ellipsis.
fn labels(text: &str, spread: usize) -> Vec<Label> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let spread = (0..if text.contains("...") { spread } else { 0 }).rev().map(Label::Ellipsis);
    before
        .chars()
        .map(Label::Letter)
        .chain(spread)
        .chain(after.chars().map(Label::Letter))
        .collect()
}

/// A matrix product does not round the products of such numbers before it adds them.
fn is_narrow_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// A tensor with a label on each axis.
struct Labelled<'a> {
    term: Term<'a>,
    labels: Vec<Label>,
}

impl<'a> Labelled<'a> {
    fn new(term: Term<'a>, text: &str) -> Result<Self> {
        let rank = term.rank()?;
        let labels = labels(text, rank.saturating_sub(labels(text, 0).len()));
        ensure!(labels.len() == rank, "the subscripts '{text}' do not fit {}", term.ty());
        Ok(Self { term, labels })
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Term<'a>> {
        let size = |&label| self.axis(label).map_or(self.term.site.int(1), |a| self.term.dim(a));
        labels.iter().map(size).collect()
    }

    /// Where the positions along two axes are the same, shaped to broadcast against `rank` axes.
    fn diagonal(size: Term<'a>, axes: [usize; 2], rank: usize) -> Term<'a> {
        let [a, b] = axes.map(|axis| size.site.iota(size).expand_to(rank - axis));
        a.eq(b)
    }

    /// Takes the diagonal of each repeated label, and sums over the labels that are not `needed`.
    fn reduce(mut self, needed: impl Fn(Label) -> bool) -> Result<Self> {
        let (rank, mut summed) = (self.labels.len(), vec![]);
        for (axis, &label) in self.labels.iter().enumerate() {
            let first = self.axis(label).unwrap_or(axis);
            if first != axis {
                let size = self.term.dim(axis);
                size.eq(self.term.dim(first)).require("a repeated label has two sizes", &[])?;
                self.term = self.term.only_where(Self::diagonal(size, [first, axis], rank));
            }
            summed.extend((first != axis || !needed(label)).then_some(axis));
        }
        let kept = (0..rank).filter(|axis| !summed.contains(axis)).map(|axis| self.labels[axis]);
        Ok(Self { term: self.term.sum(&summed), labels: kept.collect() })
    }

    /// The tensor with its axes in this order, which may name more.
    fn arranged(&self, order: &[Label]) -> Term<'a> {
        self.term.transpose(&order.iter().filter_map(|&label| self.axis(label)).collect::<Vec<_>>())
    }

    /// Likewise, with an axis of size 1 for each label that it lacks.
    fn spread(&self, order: &[Label]) -> Term<'a> {
        let lacking = (0..order.len()).filter(|&axis| self.axis(order[axis]).is_none());
        self.arranged(order).expand(&Vec::from_iter(lacking))
    }

    fn count(&self, labels: &[Label]) -> Option<i64> {
        self.term.site.product(&self.sizes(labels)).as_int()
    }

    /// A stack of matrices, and whether they are `columns` by `rows`, which may save a transpose.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> (Term<'a>, bool) {
        let first = |group: &[Label]| group.first().and_then(|&label| self.axis(label));
        let last = self.labels.last().is_some_and(|last| rows.contains(last));
        let swapped = last && first(columns).is_some();
        let [outer, inner] = if swapped { [columns, rows] } else { [rows, columns] };
        let mut dims = self.sizes(batch);
        dims.extend([outer, inner].map(|group| self.term.site.product(&self.sizes(group))));
        (self.arranged(&[batch, outer, inner].concat()).reshape(&dims), swapped)
    }

    fn stretch(&mut self, label: Label, size: Term<'a>) -> Result<()> {
        let mut dims = self.term.dims()?;
        self.axis(label).into_iter().for_each(|axis| dims[axis] = size);
        self.term = self.term.broadcast(&dims);
        Ok(())
    }

    /// Sums products over the labels that both have and `output` lacks.
    fn contract(mut self, mut other: Self, output: &[Label], sizes: Sizes) -> Result<Self> {
        let pick = |from: &Self, keep: &dyn Fn(Label) -> bool| -> Vec<Label> {
            from.labels.iter().copied().filter(|&label| keep(label)).collect()
        };
        let mut batch =
            pick(&self, &|label| other.axis(label).is_some() && output.contains(&label));
        let summed = pick(&self, &|label| !output.contains(&label));
        let mut rows = pick(&self, &|label| other.axis(label).is_none());
        let mut columns = pick(&other, &|label| self.axis(label).is_none());
        for &label in batch.iter().chain(&summed) {
            let (ours, theirs) = (self.sizes(&[label])[0], other.sizes(&[label])[0]);
            if sizes == Sizes::Equal && !matches!(label, Label::Ellipsis(_)) {
                ours.eq(theirs)
                    .require("two axes that must match have the sizes", &[ours, theirs])?;
            } else if summed.contains(&label) && !ours.is(theirs) {
                let fits = ours.eq(theirs) | ours.eq(1) | theirs.eq(1);
                fits.require("cannot contract axes of the sizes", &[ours, theirs])?;
                let size = ours.eq(1).select(theirs, ours);
                self.stretch(label, size)?;
                other.stretch(label, size)?;
            }
        }
        let [height, depth, width] =
            [(&self, &rows), (&self, &summed), (&other, &columns)].map(|(of, it)| of.count(it));
        // Without a sum, or with nothing but one, the work is elementwise and fuses.
        let is_dot = [height, width] == [Some(1); 2] && !is_narrow_float(self.term.dtype());
        if depth == Some(1) || is_dot {
            let labels = [batch, rows, columns].concat();
            let all = [&labels[..], &summed].concat();
            let product = self.spread(&all) * other.spread(&all);
            return Ok(Self {
                term: product.sum(&Vec::from_iter(labels.len()..all.len())),
                labels,
            });
        }
        // Many tiny matrices stay a stack, which an engine may lay out as it likes.
        let is_tiny = |count: Option<i64>| count.is_some_and(|count| count < 16);
        for (own, free, others) in [(&self, &mut rows, width), (&other, &mut columns, height)] {
            if let [first, rest @ ..] = &free[..]
                && own.count(&[*first]).is_some_and(|count| count >= 16)
                && own.count(rest) != Some(1)
                && [own.count(rest), depth, others].into_iter().all(is_tiny)
            {
                batch.push(free.remove(0));
            }
        }
        let (a, transpose_a) = self.matrices(&batch, &rows, &summed);
        let (b, transpose_b) = other.matrices(&batch, &summed, &columns);
        let product = a.matmul_transposed(transpose_a, b, transpose_b);
        let dims = [&product.dims()?[..batch.len()], &self.sizes(&rows), &other.sizes(&columns)];
        Ok(Self { term: product.reshape(&dims.concat()), labels: [batch, rows, columns].concat() })
    }

    /// The tensor with exactly these labels. A repeated one spreads along a diagonal.
    fn finish(self, output: &[Label]) -> Result<Term<'a>> {
        let first = |label: Label| output.iter().position(|&own| own == label);
        let repeats: Vec<_> = (0..output.len()).filter(|&a| first(output[a]) != Some(a)).collect();
        let distinct: Vec<_> =
            (0..output.len()).filter(|a| !repeats.contains(a)).map(|a| output[a]).collect();
        ensure!(
            distinct.iter().all(|&label| self.axis(label).is_some()),
            "an output label is in no input"
        );
        let spread = self.arranged(&distinct).expand(&repeats);
        Ok(repeats.iter().fold(spread, |term, &axis| {
            let axes = [first(output[axis]).unwrap_or(axis), axis];
            term.only_where(Self::diagonal(term.dim(axes[0]), axes, output.len()))
        }))
    }
}
