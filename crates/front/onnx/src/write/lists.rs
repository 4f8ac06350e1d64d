//! Lists as tensors. ONNX's sequences do not nest, and have no unwritten elements.
//!
//! A list has a length, and some *columns* with a row for each element, padded with zeros. A tensor
//! is a row in two of them: its elements, flattened, and its *outline*, which is its rank and sizes
//! plus one, so that zero means unknown. A list is its length in one column and its own columns in
//! the others. So `[[a], [b, c]]`, where all are `float32[3]`, is:
//!
//! ```text
//! lengths   int64[2]          [1, 2]
//! data      float32[2, 2, 3]  [[a, 0], [b, c]]
//! outlines  int64[2, 2, 2]    [[[2, 4], [0, 0]], [[2, 4], [2, 4]]]
//! ```
//!
//! Where types fix the sizes nothing reads the outlines, which are pruned, and the data is the stack.

use anabranch_ir::{Combine, Prim, Reduction, Type};
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Shape, Tensor};

use super::inexpressible;

/// The types of the tensors that stand for a value. Those of a list are its length, the outline that
/// was promised for its elements, and its columns.
pub fn part_types(ty: &Type) -> Result<Vec<Type>> {
    Ok(match ty {
        Type::Never => vec![],
        Type::Tensor(..) => vec![ty.clone()],
        Type::Variable(content) => part_types(content)?,
        Type::List { .. } => {
            [vec![Type::scalar(DType::I64), Type::fixed(DType::I64, &[1])], column_types(ty)?]
                .concat()
        }
        Type::Any => return Err(inexpressible("a value of unknown type")),
    })
}

fn column_types(mut ty: &Type) -> Result<Vec<Type>> {
    let (mut types, mut rows) = (vec![], vec![]);
    while let Some(element) = ty.element() {
        (ty, rows) = (element, vec![None; rows.len() + 1]);
        types.extend(ty.element().map(|_| Type::Tensor(DType::I64, Shape::of_rank(rows.len()))));
    }
    let column = |dtype, width| Type::Tensor(dtype, rows.iter().copied().chain([width]).collect());
    match ty {
        Type::Never => {}
        Type::Tensor(dtype, shape) => {
            types.extend([
                column(*dtype, shape.element_count()),
                column(DType::I64, shape.rank().map(|it| it + 1)),
            ]);
        }
        _ => return Err(inexpressible(format_args!("a list of {ty}"))),
    }
    Ok(types)
}

#[derive(Clone)]
pub struct List<'a> {
    ty: Type,
    len: Term<'a>,
    promised: Term<'a>,
    /// Each has at least `len` rows.
    columns: Vec<Term<'a>>,
}

/// `x` with zeros at the end of `axis`, if it is shorter than `size`.
fn grown<'a>(x: Term<'a>, axis: usize, size: Term<'a>) -> Term<'a> {
    let lack = if size.is(x.dim(axis)) { x.site.int(0) } else { (size - x.dim(axis)).max(0) };
    x.site.attempt(|| x.pad_axis(axis, [x.site.int(0), lack]))
}

fn fitted<'a>(x: Term<'a>, axis: usize, size: Term<'a>) -> Term<'a> {
    grown(x, axis, size).slice(axis, 0, size)
}

/// The two, padded to the same sizes along the axes from `first` on.
fn aligned(pair: [Term<'_>; 2], first: usize) -> Result<[Term<'_>; 2]> {
    Ok((first..pair[0].rank()?)
        .fold(pair, |[x, y], axis| [grown(x, axis, y.dim(axis)), grown(y, axis, x.dim(axis))]))
}

/// The outline of a partial shape.
fn outline(shape: Term) -> Result<Term> {
    let (s, shape) = (shape.site, shape.index());
    if shape
        .rank()
        .map_err(|_| inexpressible("a list whose elements' rank is given at run time"))?
        == 0
    {
        return Ok(s.vector(&[s.int(0)]));
    }
    Ok(s.concat(&[shape.shape(), shape], 0) + 1)
}

impl<'a> List<'a> {
    /// The list that the first of `parts` stand for.
    pub fn of(parts: &[Term<'a>], ty: &Type) -> Result<Self> {
        let columns = parts[2..][..column_types(ty)?.len()].into();
        let known = if let Type::List { len, .. } = ty { *len } else { None };
        let len = known.map_or(parts[0], |len| parts[0].site.size(len));
        Ok(Self { ty: ty.clone(), len, promised: parts[1], columns })
    }

    pub fn into_parts(self) -> Result<Vec<Term<'a>>> {
        Ok([vec![self.len, self.promised], self.columns].concat())
    }

    /// The same list under another type, which may have columns that it had no need of so far.
    pub fn into_type(mut self, ty: &Type) -> Result<Self> {
        let (s, types) = (self.len.site, column_types(ty)?);
        let mut sizes = vec![self.len];
        if self.columns.len() < types.len() {
            sizes.extend(
                self.columns.iter().map(|lengths| lengths.reduce_all(Reduction::Max).max(0)),
            );
        }
        self.columns.truncate(types.len());
        for column in &types[self.columns.len()..] {
            let (dtype, known) =
                (column.dtype().unwrap_or(DType::I64), column.shape().cloned().unwrap_or_default());
            let size = |axis| known.dim(axis).map(|it| s.size(it)).or(sizes.get(axis).copied());
            let dims = (0..known.rank().unwrap_or(0)).map(|axis| size(axis).unwrap_or(s.int(0)));
            self.columns.push(s.zeros(dtype, &Vec::from_iter(dims)));
        }
        Ok(Self { ty: ty.clone(), ..self })
    }

    /// The same list, able to hold elements of this type too.
    fn holding(self, element: &Type) -> Result<Self> {
        let ty = self.ty.join(&Type::list(element.clone(), None));
        self.into_type(&ty)
    }

    pub fn tightened(mut self) -> Self {
        self.columns.iter_mut().for_each(|column| *column = column.slice(0, 0, self.len));
        self
    }

    /// The position of the column of data, unless there is none.
    fn data(&self) -> Option<usize> {
        let leaf = std::iter::successors(Some(&self.ty), |ty| ty.element()).last()?;
        leaf.dtype().map(|_| self.columns.len() - 2)
    }

    /// For each column, itself and `item` as one more row of it, aligned.
    fn beside(&self, item: &[Term<'a>], ty: &Type) -> Result<Vec<[Term<'a>; 2]>> {
        let row = match self.ty.element().filter(|_| ty.element().is_some()) {
            Some(element) => {
                let inner = Self::of(item, ty)?.into_type(element)?.tightened();
                [vec![inner.len], inner.columns].concat()
            }
            None => vec![item[0].flatten(), outline(item[0].shape())?],
        };
        self.columns
            .iter()
            .zip(row)
            .map(|(&column, row)| aligned([column, row.expand(&[0])], 1))
            .collect()
    }

    /// The shape of an element of this type, from the first of the sources that knows each size.
    fn shape(&self, own: Option<Term<'a>>, hint: Term<'a>, typed: &Shape) -> Result<Term<'a>> {
        let s = self.len.site;
        let sizes = typed.dims().map(|dims| dims.iter().map(|dim| dim.map_or(-1, |it| it as i64)));
        let known =
            s.constant(sizes.map_or(Tensor::scalar(-1i64), |it| Tensor::vector(it.collect())));
        if typed.to_fixed().is_some() {
            return Ok(known);
        }
        let others =
            self.columns.get(1).map(|all| all.slice(0, 0, self.len).reduce(Reduction::Max, &[0]));
        let sources = [own, Some(outline(hint)?), Some(self.promised), others];
        let merged = sources.into_iter().flatten().try_fold(outline(known)?, |first, later| {
            aligned([first, later], 0).map(|[first, later]| first.gt(0).select(first, later))
        })?;
        let rank = typed.rank().map_or((merged.at(0, s.int(0)) - 1).max(0), |rank| s.size(rank));
        Ok(merged.slice(0, 1, rank) - 1)
    }

    /// The parts of an element, read as `ty`.
    fn get(self, index: Term<'a>, hint: Term<'a>, ty: &Type) -> Result<Vec<Term<'a>>> {
        let (s, list) = (index.site, self.holding(ty)?);
        let row = Vec::from_iter(list.columns.iter().map(|column| column.gather(0, index)));
        if let Type::Tensor(_, typed) = ty {
            let shape = list.shape(Some(row[1]), hint, typed)?;
            let data = fitted(row[0], 0, shape.reduce(Reduction::Prod, &[0]));
            return Ok(vec![data.reshape_as(shape).expect(typed.clone())]);
        }
        let element = list.ty.element().cloned().unwrap_or(Type::Never);
        let parts = [&[row[0], outline(s.int(-1))?], &row[1..]].concat();
        let mut inner = Self::of(&parts, &element)?.into_type(ty)?;
        if let Type::List { len: Some(len), .. } = ty {
            inner.len = s.size(*len);
            inner.columns.iter_mut().for_each(|column| *column = grown(*column, 0, inner.len));
        }
        inner.into_parts()
    }
}

/// The parts of the results of a primitive on lists, from those of its operands. `is_tight` says
/// that the first has no rows past its end.
pub fn apply<'a>(
    prim: &Prim,
    parts: &[Term<'a>],
    [operands, results]: [&[Type]; 2],
    is_tight: bool,
) -> Result<Vec<Term<'a>>> {
    let (s, result) = (parts[0].site, &results[0]);
    match prim {
        Prim::ListNew(_) => {
            let (ty, len, promised) = (Type::Never, parts[0].index(), outline(parts[1])?);
            return List { ty, len, promised, columns: vec![] }.into_type(result)?.into_parts();
        }
        Prim::ListFromTensor => {
            let (len, shape) = (parts[0].dim(0), parts[0].shape());
            let row = shape.slice(0, 1, shape.dim(0) - 1);
            let data = parts[0].reshape(&[len, row.reduce(Reduction::Prod, &[0])]);
            let outlines = outline(row)?.broadcast(&[len, shape.dim(0)]);
            return Ok(vec![len, outline(parts[1])?, data, outlines]);
        }
        _ => {}
    }
    if operands[0].element().is_none() {
        // One variant of a value of mixed type.
        return Ok(vec![s.prim(prim.clone(), parts)]);
    }
    let mut list = List::of(parts, &operands[0])?;
    let rest = &parts[2 + list.columns.len()..];
    match prim {
        Prim::ListLen => return Ok(vec![list.len]),
        Prim::ListGet(_) => return list.get(rest[0], rest[1], result),
        Prim::ListPop(_) => {
            let item = list.clone().get(list.len - 1, rest[0], &results[1])?;
            list.len = list.len - 1;
            return Ok([list.into_parts()?, item].concat());
        }
        Prim::ListElementShape => {
            let typed = list.ty.element().and_then(Type::shape).cloned().unwrap_or_default();
            if typed.rank().is_none() {
                return match list.promised.known_dims()?[0] {
                    Some(1) => Ok(vec![s.int(-1)]),
                    Some(len) => Ok(vec![list.promised.slice(0, 1, s.size(len - 1)) - 1]),
                    None => {
                        Err(inexpressible("the shape of a list's elements, whose rank is unknown,"))
                    }
                };
            }
            return Ok(vec![List { columns: vec![], ..list }.shape(None, s.int(-1), &typed)?]);
        }
        Prim::ListStack(dtype) => {
            let typed = result.shape().cloned().unwrap_or_default();
            let row =
                typed.dims().map_or(Shape::UNKNOWN, |dims| dims[1..].iter().copied().collect());
            let list = list.holding(&Type::Tensor(*dtype, row.clone()))?.tightened();
            let shape = list.shape(None, rest[0], &row)?;
            let data = fitted(list.columns[0], 1, shape.reduce(Reduction::Prod, &[0]));
            return Ok(vec![
                data.reshape_as(s.concat(&[s.vector(&[list.len]), shape], 0)).expect(typed),
            ]);
        }
        Prim::ListSet => {
            list = list.into_type(result)?;
            let set =
                |[column, row]: [Term<'a>; 2]| column.scatter(rest[0].flatten(), row, Combine::Set);
            list.columns = list.beside(&rest[1..], &operands[2])?.into_iter().map(set).collect();
        }
        Prim::ListPush => {
            list = if is_tight { list } else { list.tightened() }.into_type(result)?;
            list.columns =
                list.beside(rest, &operands[1])?.iter().map(|pair| s.concat(pair, 0)).collect();
            list.len = list.len + 1;
        }
        Prim::ListResize => {
            list = List { len: rest[0].index(), ..list.tightened() };
            list.columns.iter_mut().for_each(|column| *column = fitted(*column, 0, list.len));
        }
        Prim::ZerosLike => {
            list.data().into_iter().for_each(|at| list.columns[at] = list.columns[at].zeros_like());
        }
        Prim::Accumulate => {
            let other = List::of(rest, &operands[1])?.into_type(result)?.tightened();
            list = list.into_type(result)?.tightened();
            let [ours, theirs] = aligned([list.promised, other.promised], 0)?;
            list.promised = ours.max(theirs);
            for (at, &column) in other.columns.iter().enumerate() {
                let pair @ [ours, theirs] = aligned([list.columns[at], column], 1)?;
                let is_data = Some(at) == list.data();
                list.columns[at] =
                    if is_data { s.prim(Prim::Accumulate, &pair) } else { ours.max(theirs) };
            }
        }
        _ => return Err(inexpressible(format_args!("{prim} of a list"))),
    }
    list.into_parts()
}
