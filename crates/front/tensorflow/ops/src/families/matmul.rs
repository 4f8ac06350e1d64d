//! Matrix products and Einstein sums.

use anabranch_tensor::{DType, Result, Shape, bail, ensure, err};

use crate::formula::{Site, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MatMul", |s| matmul(s, s.input(0), s.input(1))),
    single("SparseMatMul", |s| matmul(s, s.input(0).cast(DType::F32), s.input(1).cast(DType::F32))),
    single("BatchMatMul", |s| batch_matmul(s, s.attr("T")?)),
    single("BatchMatMulV2", |s| batch_matmul(s, s.attr("T")?)),
    single("BatchMatMulV3", |s| batch_matmul(s, s.attr("Tout")?)),
    single("Einsum", einsum),
    single("Cross", cross),
];

pub(super) fn matmul<'a>(s: Site<'a>, a: Term<'a>, b: Term<'a>) -> Result<Term<'a>> {
    let (a, b) = (a.expect_rank(2), b.expect_rank(2));
    Ok(a.matmul_transposed(s.attr("transpose_a")?, b, s.attr("transpose_b")?))
}

fn batch_matmul(s: Site, dtype: DType) -> Result<Term> {
    let (adjoint_a, adjoint_b) = (s.attr("adj_x")?, s.attr("adj_y")?);
    let [a, b] = [(0, adjoint_a), (1, adjoint_b)].map(|(input, adjoint)| {
        let x = s.input(input).cast(dtype);
        if adjoint { x.conj() } else { x }
    });
    Ok(a.matmul_transposed(adjoint_a, b, adjoint_b))
}

fn cross(s: Site) -> Result<Term> {
    let [a, b] = s.inputs();
    a.require_shape_of(b)?;
    let last = a.axis(-1)?;
    a.dim(last).eq(3).require("a cross product needs vectors of 3 elements", &[a.shape()])?;
    let [a, b] = [a, b].map(|x| x.parts::<3>(last));
    Ok(s.concat(&[(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]), last))
}

/// An axis in an equation. Those of an ellipsis count from its end, and broadcast.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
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

    /// Sums products over the labels that both have and `output` lacks.
    fn contract(self, other: Self, output: &[Label]) -> Result<Self> {
        let pick = |from: &Self, keep: &dyn Fn(Label) -> bool| -> Vec<Label> {
            from.labels.iter().copied().filter(|&label| keep(label)).collect()
        };
        let batch = pick(&self, &|label| other.axis(label).is_some() && output.contains(&label));
        let summed = pick(&self, &|label| !output.contains(&label));
        let rows = pick(&self, &|label| other.axis(label).is_none());
        let columns = pick(&other, &|label| self.axis(label).is_none());
        for &label in batch.iter().chain(&summed).filter(|label| matches!(label, Label::Letter(_)))
        {
            let (ours, theirs) = (self.sizes(&[label])[0], other.sizes(&[label])[0]);
            ours.eq(theirs).require("a label has two sizes", &[ours, theirs])?;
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
        ensure!(distinct.len() == self.labels.len(), "an output label is in no input");
        let spread = self.arranged(&distinct).expand(&repeats);
        Ok(repeats.iter().fold(spread, |term, &axis| {
            let axes = [first(output[axis]).unwrap_or(axis), axis];
            term.only_where(Self::diagonal(term.dim(axes[0]), axes, output.len()))
        }))
    }
}

fn einsum(s: Site) -> Result<Term> {
    let equation = s.attr::<&str>("equation")?.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").ok_or_else(|| err!("the equation '{equation}' has no '->'"))?;
    let (texts, terms) = (inputs.split(',').collect::<Vec<_>>(), s.all_inputs());
    ensure!(texts.len() == terms.len(), "'{equation}' does not take {} inputs", terms.len());
    if !output.contains("...") {
        s.promise(Shape::of_rank(output.len()));
    }
    let operands = terms.into_iter().zip(texts).map(|(term, text)| Labelled::new(term, text));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    let spread = |x: &Labelled| x.labels.iter().filter(|l| matches!(l, Label::Ellipsis(_))).count();
    let spread = operands.iter().map(spread).max().unwrap_or(0);
    ensure!(spread == 0 || output.contains("..."), "the output of '{equation}' needs an ellipsis");
    let output = labels(output, spread);
    let result = match (operands.pop(), operands.pop()) {
        (Some(x), None) => x.reduce(|label| output.contains(&label))?,
        (Some(b), Some(a)) if operands.is_empty() => {
            let a = a.reduce(|label| output.contains(&label) || b.axis(label).is_some())?;
            let b = b.reduce(|label| output.contains(&label) || a.axis(label).is_some())?;
            a.contract(b, &output)?
        }
        _ => bail!("Einsum takes one input or two"),
    };
    result.finish(&output)
}
