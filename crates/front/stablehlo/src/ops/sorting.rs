//! Sorting by a comparator, whose parameters are each operand's left and then its right element.
//!
//! Nearly every comparator orders by keys: `f(a0) < f(b0) or (f(a0) == f(b0) and g(a1) < g(b1))`.
//! The keys are then computed once and sorted by the library. Any other runs in a sorting network.

use anabranch_ir::Compare;
use anabranch_library::formula::Term;
use anabranch_library::sorting::{argsort, take};
use anabranch_tensor::{Result, bail};

use super::Rule::Several;
use super::elementwise::{comparison, total_order};
use super::{Call, Rules, Terms, filling};
use crate::{Block, Id, Operation};

pub(super) const RULES: Rules = &[("sort", Several(sort))];

/// Bounds the search of a comparator for its keys.
const MAX_OPERATIONS: usize = 256;

fn sort<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let ([first], block) = (c.args()?, c.op.region(0)?);
    let (axis, last) = (first.axis(c.op.int("dimension")?)?, first.axis(-1)?);
    let lines = Vec::from_iter(c.args.iter().map(|x| x.move_axis(axis, last)));
    let [decision] = *block.results else { bail!("a comparator must give one bool") };
    let mut tests = vec![];
    let order = if block.operations.len() <= MAX_OPERATIONS && keyed(block, decision, &mut tests) {
        c.scope.lifted(block, &interleaved(&lines, &lines))?;
        let key = |test: &&Operation| {
            let (direction, is_total) = comparison(test)?;
            let x = filling(c.site.term(c.scope.value(test.operands[0])?), &lines[0].dims()?);
            let key = total_order(if is_total || !x.dtype().is_float() {
                x
            } else {
                x.eq(0).select(0, x)
            });
            Ok(if direction == Compare::Gt { !key } else { key })
        };
        argsort(&tests.iter().map(key).collect::<Result<Vec<_>>>()?)
    } else {
        network(c, block, &lines)?
    };
    Ok(lines.into_iter().map(|line| take(line, order).move_axis(last, axis)).collect())
}

fn interleaved<'a>(left: &[Term<'a>], right: &[Term<'a>]) -> Terms<'a> {
    left.iter().zip(right).flat_map(|(&left, &right)| [left, right]).collect()
}

/// Whether `decision` orders by keys. It adds the test of each to `tests`.
fn keyed<'b>(block: &'b Block, decision: Id, tests: &mut Vec<&'b Operation>) -> bool {
    let operands = |id: Id, name: &str| match block.definition(id) {
        Some(op) if op.name == name => <[Id; 2]>::try_from(&*op.operands).ok().map(|it| (op, it)),
        _ => None,
    };
    let test = |id: Id, directions: &[Compare]| {
        let (op, sides) = operands(id, "compare")?;
        let (direction, is_total) = comparison(op).ok()?;
        let is_real = |id| block.is_real(id);
        let is_key =
            mirrors(block, sides, &mut { MAX_OPERATIONS }) && sides.into_iter().all(is_real);
        (is_key && directions.contains(&direction)).then_some((op, (sides, is_total)))
    };
    const STRICT: &[Compare] = &[Compare::Lt, Compare::Gt];
    if let Some((only, _)) = test(decision, STRICT) {
        tests.push(only);
        return true;
    }
    if let Some((_, [wins, later])) = operands(decision, "or")
        && let Some((_, [ties, rest])) = operands(later, "and")
        && let (Some((first, key)), Some((_, tied))) =
            (test(wins, STRICT), test(ties, &[Compare::Eq]))
        && key == tied
    {
        tests.push(first);
        return keyed(block, rest, tests);
    }
    false
}

/// Whether the first value is the same function of left elements as the second is of right ones.
fn mirrors(block: &Block, [left, right]: [Id; 2], fuel: &mut usize) -> bool {
    *fuel = fuel.saturating_sub(1);
    match (block.definition(left), block.definition(right)) {
        _ if *fuel == 0 => false,
        (Some(a), Some(b)) => {
            let mut pairs = a.operands.iter().zip(&b.operands);
            a.is_like(b) && pairs.all(|(&left, &right)| mirrors(block, [left, right], fuel))
        }
        (None, None) => match (block.param(left), block.param(right)) {
            (Some(left), Some(right)) => left % 2 == 0 && right == left + 1,
            (None, None) => left == right,
            _ => false,
        },
        _ => false,
    }
}

/// The positions in order, by a bitonic network. Equal elements keep their places.
fn network<'a>(c: Call<'a, '_>, block: &Block, lines: &[Term<'a>]) -> Result<Term<'a>> {
    let (last, dims) = (lines[0].axis(-1)?, lines[0].dims()?);
    let (len, places) = (lines[0].known_dim(last)?, c.site.iota(dims[last]));
    let mut order = places.broadcast(&dims);
    for merge in 0..len.next_power_of_two().ilog2() {
        let halves = (0..merge).rev().map(|step| 1 << step);
        for mask in std::iter::once((2 << merge) - 1).chain(halves) {
            let partners = places.binary(anabranch_ir::Binary::Xor, c.site.int(mask));
            let partners = partners.lt(dims[last]).select(partners, places);
            let other = order.gather(last, partners);
            let [ours, theirs] =
                [order, other].map(|at| Vec::from_iter(lines.iter().map(|&line| take(line, at))));
            let precedes = |a, b| Result::<_>::Ok(c.scope.lifted(block, &interleaved(a, b))?[0]);
            let (ahead, behind) = (precedes(&ours, &theirs)?, precedes(&theirs, &ours)?);
            let is_first = ahead.eq(behind).select(order.lt(other), ahead);
            order = is_first.eq(places.lt(partners)).select(order, other);
        }
    }
    Ok(order)
}
