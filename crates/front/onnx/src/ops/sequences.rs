//! Sequences, which are lists, and optionals.
//!
//! An optional is a list of no or one element, and that element is a list of just the content. No
//! sequence holds a list, so the type tells the two apart.

use anabranch_ir::{Builder, Combine, Prim, Reduction, Type, Value};
use anabranch_library::formula::{Site, Term, build, values};
use anabranch_tensor::{DType, Result, bail, err, normalize_axis};

use super::slicing::cut;
use super::{NodeSite, Op, single};

pub const OPS: &[Op] = &[
    single("SequenceEmpty", |s| Ok(list_of(*s, &[]))),
    single("SequenceConstruct", |s| Ok(list_of(*s, &s.all_inputs()))),
    single("SequenceLength", |s| Ok(len(s.input(0)))),
    single("SequenceAt", |s| Ok(get(s.input(0), place(s, 1)))),
    single("SequenceInsert", |s| {
        let [list, item] = s.inputs();
        let Some(at) = s.optional(2).map(|_| place(s, 2)) else { return Ok(push(list, item)) };
        (at.ge(0) & at.le(len(list))).require("the position is out of range", &[at])?;
        let head = push(extended(list_of(*s, &[]), list, s.int(0), at)?, item);
        extended(head, list, at, len(list))
    }),
    single("SequenceErase", |s| {
        let list = s.input(0);
        let at = s.optional(1).map_or(len(list) - 1, |_| place(s, 1));
        (at.ge(0) & at.lt(len(list))).require("the position is out of range", &[at])?;
        extended(s.prim(Prim::ListResize, &[list, at]), list, at + 1, len(list))
    }),
    single("SplitToSequence", split)
        .giving(|s, _| Ok(Type::list(super::tensor_of(s.input(0).dtype())?, None))),
    single("ConcatFromSequence", join).giving(|s, _| {
        let dtype = element(s.input(0)).dtype();
        super::tensor_of(dtype.ok_or_else(|| err!("expected a sequence of tensors"))?)
    }),
    single("Optional", |s| match s.optional(0) {
        Some(content) => Ok(list_of(*s, &[list_of(*s, &[content])])),
        None => Ok(s.build(absent)),
    }),
    single("OptionalHasElement", |s| {
        Ok(s.optional(0)
            .map_or(s.flag(false), |x| if is_optional(x) { len(x).gt(0) } else { s.flag(true) }))
    }),
    single("OptionalGetElement", |s| {
        let (x, first) = (s.input(0), s.int(0));
        if !is_optional(x) {
            return Ok(x);
        }
        len(x).gt(0).require("the optional is empty", &[])?;
        Ok(get(get(x, first), first))
    }),
];

/// An optional without content.
pub fn absent(b: &mut Builder) -> Result<Value> {
    let zero = b.int(0);
    b.list_new(Type::list(Type::Never, Some(1)), zero)
}

fn is_optional(x: Term) -> bool {
    element(x).element().is_some()
}

fn element(list: Term) -> Type {
    list.ty().element().cloned().unwrap_or(Type::Any)
}

fn len(list: Term) -> Term {
    list.site.prim(Prim::ListLen, &[list])
}

fn get<'a>(list: Term<'a>, at: Term<'a>) -> Term<'a> {
    list.site.attempt(|| match element(list) {
        Type::Never => bail!("the sequence is empty"),
        ty => Ok(list.site.prim(Prim::ListGet(ty), &[list, at, list.site.int(-1)])),
    })
}

fn push<'a>(list: Term<'a>, item: Term<'a>) -> Term<'a> {
    list.site.prim(Prim::ListPush, &[list, item])
}

fn list_of<'a>(s: Site<'a>, items: &[Term<'a>]) -> Term<'a> {
    let empty = s.prim(Prim::ListNew(Type::Never), &[s.int(0), s.int(-1), s.int(-1)]);
    items.iter().copied().fold(empty, push)
}

/// An input that is a position in the first.
fn place(s: NodeSite, position: usize) -> Term {
    s.positions(position, len(s.input(0))).scalar_index()
}

/// The last of the values that `step` makes from each number below `count`, the value before it,
/// and `others`. Unlike the library's loop, this lets the value's type widen.
fn fold<'a>(
    count: Term<'a>,
    first: Term<'a>,
    others: &[Term<'a>],
    step: impl for<'t> Fn(Term<'t>, Term<'t>, &[Term<'t>]) -> Term<'t>,
) -> Result<Term<'a>> {
    let (s, count, first, others) = (count.site, count.value()?, first.value()?, values(others)?);
    let results = s.with(|b| {
        b.counted_loop(count, &[first], None, |b, trip, carries| {
            let args = [&[trip, carries[0]], &others[..]].concat();
            build(b, &args, |_, args| Ok(vec![step(args[0], args[1], &args[2..])]))
        })
    });
    Ok(s.term(results?[0]))
}

/// `list` with the elements of `source` from `start` to `end`.
fn extended<'a>(
    list: Term<'a>,
    source: Term<'a>,
    start: Term<'a>,
    end: Term<'a>,
) -> Result<Term<'a>> {
    fold(end - start, list, &[source, start], |at, list, it| push(list, get(it[0], it[1] + at)))
}

/// A sequence of at most this many is taken apart, or put together, without a loop.
const FEW: usize = 64;

fn split(s: NodeSite) -> Result<Term> {
    let (x, axis) = (s.input(0), s.axis(s.input(0), 0)?);
    let (dim, empty) = (x.dim(axis), list_of(*s, &[]));
    let sizes = match s.optional(1) {
        None if !s.attr_or("keepdims", true)? => {
            return Ok(s.prim(Prim::ListFromTensor, &[x.move_axis(axis, 0), s.int(-1)]));
        }
        None => {
            let rows = x.expand(&[axis + 1]).move_axis(axis, 0);
            return Ok(s.prim(Prim::ListFromTensor, &[rows, s.int(-1)]));
        }
        Some(sizes) if sizes.rank()? > 0 => sizes.index(),
        Some(size) => {
            let size = size.index();
            size.gt(0).require("the size of a part must be positive", &[size])?;
            (dim - s.iota((dim + size - 1) / size) * size).min(size)
        }
    };
    if sizes.ty().element_count().is_some_and(|count| count <= FEW) {
        return Ok(list_of(*s, &cut(x, axis, &sizes.entries()?)?));
    }
    sizes.sum(&[0]).eq(dim).require("the parts do not add up to the axis", &[sizes, dim])?;
    let starts = sizes.cumulative(Reduction::Sum, 0, true, false);
    fold(sizes.dim(0), empty, &[x, starts, sizes], |at, list, it| {
        push(list, it[0].slice(axis, it[1].gather(0, at), it[2].gather(0, at)))
    })
}

fn join(s: NodeSite) -> Result<Term> {
    let (list, is_new) = (s.input(0), s.attr_or("new_axis", false)?);
    let (count, first) = (len(list), get(list, s.int(0)));
    let axis = normalize_axis(s.attr("axis")?, first.rank()? + usize::from(is_new))?;
    count.gt(0).require("the sequence is empty", &[])?;
    if is_new || element(list).fixed_dims().is_some() {
        let stacked = s.prim(Prim::ListStack(first.dtype()), &[list, s.int(-1)]).move_axis(0, axis);
        let mut dims = first.dims()?;
        dims.get_mut(axis).into_iter().for_each(|dim| *dim = *dim * count);
        return Ok(if is_new { stacked } else { stacked.reshape(&dims) });
    }
    if let Some(count) = count.as_int().filter(|&count| count as usize <= FEW) {
        return Ok(s.concat(&Vec::from_iter((0..count).map(|at| get(list, s.int(at)))), axis));
    }
    // Each element is copied once, into its place in the whole.
    let ends = s.zeros(DType::I64, &[count + 1]);
    let ends = fold(count, ends, &[list], |at, ends, it| {
        ends.scatter(at + 1, ends.gather(0, at) + get(it[0], at).dim(axis), Combine::Set)
    })?;
    let mut dims = first.dims()?;
    dims[axis] = ends.gather(0, count);
    fold(count, s.zeros(first.dtype(), &dims), &[list, ends], |at, whole, it| {
        whole.update_slice(axis, it[1].gather(0, at), 1, get(it[0], at), Combine::Set)
    })
}
