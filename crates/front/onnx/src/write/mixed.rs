//! Values whose type depends on the branch that made them. ONNX has none, so such a value is held
//! once for each type that it might have, its *variants*. All but one are blank, and those that
//! nothing reads are pruned.

use std::collections::BTreeSet;

use anabranch_ir::{Op, Prim, Program, Type, Value};
use anabranch_library::formula::{Site, Term};
use anabranch_tensor::{DType, Result, Shape};
use rustc_hash::FxHashMap;

use super::inexpressible;
use super::lists::{self, List};

/// The types that `Any` may stand for in one program.
pub struct Kinds(Vec<Type>);

/// How many lists are around what `ty` holds in the end, and that.
fn leaf(ty: &Type) -> (usize, &Type) {
    std::iter::successors(Some(ty), |ty| ty.element()).enumerate().last().unwrap_or((0, ty))
}

pub fn is_mixed(ty: &Type) -> bool {
    *leaf(ty).1 == Type::Any
}

/// `ty` down to `depth` lists, with `new` inside those.
fn with_leaf(ty: &Type, depth: usize, new: &Type) -> Type {
    match ty {
        Type::List { element, len } if depth > 0 => {
            Type::list(with_leaf(element, depth - 1, new), *len)
        }
        _ => new.clone(),
    }
}

/// How deep lists nest in any mixed value. Its type does not say, so this follows where it flows.
fn deepest_mixed(program: &Program) -> Result<usize> {
    /// Each level adds variants to every mixed value.
    const MAX_DEPTH: usize = 16;
    // Where each value goes, and how many lists it gains on the way.
    let mut flows: Vec<(Value, Value, isize)> = vec![];
    for inst in program.walk() {
        let mut pass = |from: &[Value], to: &[Value], gain| {
            flows.extend(from.iter().zip(to).map(|(&a, &b)| (a, b, gain)))
        };
        match &inst.op {
            Op::Prim(Prim::ListGet(_), args) => pass(args, &inst.results, -1),
            Op::Prim(prim, args) => {
                pass(args, &inst.results[..inst.results.len().min(1)], 0);
                match prim {
                    Prim::ListPop(_) => pass(args, &inst.results[1..], -1),
                    Prim::ListSet | Prim::ListPush => {
                        pass(&args[args.len() - 1..], &inst.results, 1)
                    }
                    Prim::Accumulate => pass(&args[1..], &inst.results, 0),
                    _ => {}
                }
            }
            Op::Case(case) => {
                case.branches.iter().for_each(|it| pass(&it.results, &inst.results, 0))
            }
            Op::While(repeat) => {
                [&repeat.inits, &repeat.body.results]
                    .iter()
                    .for_each(|it| pass(it, &repeat.body.params, 0));
                [&repeat.cond.params, &inst.results]
                    .iter()
                    .for_each(|it| pass(&repeat.body.params, it, 0));
            }
            Op::Call(id, args) => {
                pass(args, &program.function(*id).body.params, 0);
                pass(&program.function(*id).body.results, &inst.results, 0);
            }
            Op::Derivative(_) | Op::CustomGradient(_) | Op::Fused(_) => {}
        }
    }
    flows.retain(|&(_, to, _)| is_mixed(program.ty(to)));
    let (mut depths, mut has_changed) = (FxHashMap::<Value, usize>::default(), true);
    while std::mem::take(&mut has_changed) {
        for &(from, to, gain) in &flows {
            let own = depths.get(&from).copied().unwrap_or(0).max(leaf(program.ty(from)).0);
            let (depth, known) = (own.saturating_add_signed(gain), depths.entry(to).or_default());
            if depth > MAX_DEPTH {
                return Err(inexpressible(format_args!(
                    "lists of mixed type, over {MAX_DEPTH} deep,"
                )));
            }
            has_changed |= depth > *known;
            *known = depth.max(*known);
        }
    }
    Ok(depths.into_values().max().unwrap_or(0))
}

impl Kinds {
    pub fn of(program: &Program) -> Result<Self> {
        let used =
            program.walk().flat_map(|inst| inst.op.uses().chain(inst.results.iter().copied()));
        let yielded = program
            .walk()
            .flat_map(|inst| inst.op.regions())
            .flat_map(|it| it.results.iter().copied());

        let dtypes: BTreeSet<_> =
            used.chain(yielded).filter_map(|it| leaf(program.ty(it)).1.dtype()).collect();
        let deepest = deepest_mixed(program)?;
        let nested = |dtype| {
            let tensor = Type::Tensor(dtype, Shape::UNKNOWN);
            std::iter::successors(Some(tensor), |ty| Some(Type::list(ty.clone(), None)))
                .take(deepest + 1)
        };
        Ok(Self(dtypes.into_iter().flat_map(nested).collect()))
    }

    fn variants(&self, ty: &Type) -> Vec<Type> {
        match is_mixed(ty) {
            true => self.0.iter().map(|kind| with_leaf(ty, usize::MAX, kind)).collect(),
            false => vec![ty.clone()],
        }
    }

    /// The types of the tensors that stand for a value.
    pub fn part_types(&self, ty: &Type) -> Result<Vec<Type>> {
        Ok(self.variants(ty).iter().map(lists::part_types).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Takes the parts of one value from the front of `parts`, and gives them by variant.
    fn take<'t, 'a>(
        &self,
        parts: &mut &'t [Term<'a>],
        ty: &Type,
    ) -> Result<Vec<(Type, &'t [Term<'a>])>> {
        let own = |variant: Type| {
            let own;
            (own, *parts) = parts.split_at(lists::part_types(&variant)?.len());
            Ok((variant, own))
        };
        self.variants(ty).into_iter().map(own).collect()
    }

    /// The parts of a value of the type `from`, as one of the type `to`.
    pub fn convert<'a>(
        &self,
        s: Site<'a>,
        mut parts: &[Term<'a>],
        [from, to]: [&Type; 2],
    ) -> Result<Vec<Term<'a>>> {
        let (sources, mut converted) = (self.take(&mut parts, from)?, vec![]);
        // The lists that both types speak of have their lengths in every variant.
        let shared = leaf(from).0.min(leaf(to).0);
        for target in self.variants(to) {
            let (depth, inside) = leaf(&target);
            let fits = |(source, _): &&(Type, _)| match (leaf(source), inside) {
                ((own, Type::Never), _) => own <= depth,
                ((own, _), Type::Never) => own >= depth,
                ((own, theirs), _) => own == depth && theirs.dtype() == inside.dtype(),
            };
            converted.extend(match (sources.iter().find(fits), &target) {
                (Some((source, parts)), Type::List { .. }) => {
                    List::of(parts, source)?.into_type(&target)?.into_parts()?
                }
                (Some((_, parts)), _) => Vec::from_iter(
                    parts.iter().map(|it| it.expect(target.shape().cloned().unwrap_or_default())),
                ),
                (None, Type::List { .. }) => {
                    let (ty, empty) = (
                        with_leaf(from, shared.max(1), &Type::Never),
                        [s.int(0), s.vector(&[s.int(0)])],
                    );
                    let blank = match shared {
                        0 => List::of(&empty, &Type::list(Type::Never, None)),
                        _ => List::of(sources[0].1, &ty),
                    };
                    blank?.into_type(&target)?.into_parts()?
                }
                (None, _) => {
                    let dims = target.shape().and_then(Shape::dims).unwrap_or_default().iter();
                    let sizes = Vec::from_iter(dims.map(|dim| s.size(dim.unwrap_or(0))));
                    vec![s.zeros(target.dtype().unwrap_or(DType::F32), &sizes)]
                }
            });
        }
        Ok(converted)
    }

    /// The types as which a primitive on lists should take its operands, so that either all of its
    /// lists and elements are mixed in the same way or none is, and the types that it then gives.
    pub fn plan(prim: &Prim, operands: &[Type], results: &[Type]) -> [Vec<Type>; 2] {
        let (mut operands, mut results) = (operands.to_vec(), results.to_vec());
        let element = |list: &Type| list.element().cloned().unwrap_or(Type::Never);
        let last = operands.len() - 1;
        match prim {
            Prim::ListSet | Prim::ListPush if is_mixed(&results[0]) => {
                (operands[0], operands[last]) =
                    (Type::list(element(&results[0]), None), element(&results[0]));
            }
            Prim::Accumulate if is_mixed(&results[0]) => operands.fill(results[0].clone()),
            Prim::ListGet(_) if is_mixed(&operands[0]) && !is_mixed(&results[0]) => {
                operands[0] = Type::list(results[0].clone(), None);
            }
            Prim::ListGet(_) | Prim::ListPop(_) if results.iter().any(is_mixed) => {
                let last = results.len() - 1;
                results[last] =
                    Some(element(&operands[0])).filter(is_mixed).unwrap_or(results[last].clone());
            }
            Prim::ListStack(dtype) if is_mixed(&operands[0]) => {
                operands[0] = Type::list(Type::Tensor(*dtype, Shape::UNKNOWN), None);
            }
            _ => {}
        }
        [operands, results]
    }

    /// [`lists::apply`] for each variant. Gives the parts of each result.
    pub fn apply<'a>(
        &self,
        prim: &Prim,
        mut parts: &[Term<'a>],
        [operands, results]: [&[Type]; 2],
        is_tight: bool,
    ) -> Result<Vec<Vec<Term<'a>>>> {
        let operands =
            operands.iter().map(|ty| self.take(&mut parts, ty)).collect::<Result<Vec<_>>>()?;
        let results = Vec::from_iter(results.iter().map(|ty| self.variants(ty)));
        let count =
            operands.iter().map(Vec::len).chain(results.iter().map(Vec::len)).max().unwrap_or(1);
        let mut all = vec![vec![]; results.len()];
        for variant in 0..count {
            let (types, parts): (Vec<_>, Vec<_>) =
                operands.iter().map(|it| it[variant % it.len()].clone()).unzip();
            let gives = Vec::from_iter(results.iter().map(|it| it[variant % it.len()].clone()));
            let mut given =
                lists::apply(prim, &parts.concat(), [&types, &gives], is_tight)?.into_iter();
            for (at, ty) in gives.iter().enumerate() {
                let own = Vec::from_iter(given.by_ref().take(lists::part_types(ty)?.len()));
                match (variant < results[at].len(), prim) {
                    (true, _) => all[at].extend(own),
                    (false, Prim::ListLen) => all[at][0] = Term::max(all[at][0], own[0]),
                    (false, _) => {}
                }
            }
        }
        Ok(all)
    }
}
