//! Stacks the innermost tapes where tapes of tapes remain, as they do for loops nested three deep.
//!
//! ```text
//! %all = list_push(%all, %tape)            %all = list_push(%all, list_stack(%tape))
//! %tape = list_get(%all, %i)        =>     %tape = list_from_tensor(list_get(%all, %i))
//! ```
//!
//! A list in a list is boxed element by element, whereas a tensor in one is boxed once.

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder, Type, Value, While, rebuild,
};
use anabranch_tensor::{Result, Shape};

use super::Lists;

/// Boxing costs little beside copying a larger element.
const MAX_ELEMENTS: usize = 64;

pub fn stack_tapes(program: &Program) -> Result<Program> {
    let lists = Lists::of(program);
    let is_changed = |value: &Value| stacked(program.ty(*value)) != *program.ty(*value);
    let is_plain = |inst: &Inst| match &inst.op {
        _ if !inst.op.operands().chain(inst.results.iter().copied()).any(|it| is_changed(&it)) => {
            true
        }
        Op::Prim(Prim::ListNew(_), _) => lists.makes_empty(inst),
        // What an inner tape promised, and its limit, are lost, so it may only be read.
        Op::Prim(Prim::ListGet(_), _) if !is_changed(&inst.results[0]) => {
            let element = program.ty(inst.results[0]).element().unwrap_or(&Type::Never);
            lists
                .users(inst.results[0])
                .iter()
                .all(|it| it.is_some_and(|it| lists.is_read(it, element)))
        }
        Op::Prim(Prim::ListPush, args) => {
            is_changed(&args[1]) || rows(program.ty(args[1])).is_some()
        }
        Op::Prim(Prim::ListGet(_) | Prim::ListLen, _) | Op::While(_) | Op::Case(_) => true,
        Op::Prim(Prim::Refine(_), args) => is_changed(&args[0]) && is_changed(&inst.results[0]),
        _ => false,
    };
    let is_closed = program.functions().all(|(_, function)| {
        !function.body.params.iter().chain(&function.body.results).any(is_changed)
    });
    let has_work = program.walk().flat_map(|inst| &inst.results).any(is_changed);
    match has_work && is_closed && program.walk().all(is_plain) {
        true => rebuild(program, builder(), &mut Stack),
        false => Ok(program.clone()),
    }
}

/// The type of the stack of an innermost tape.
fn rows(tape: &Type) -> Option<Type> {
    let element =
        tape.element().filter(|it| it.element_count().is_some_and(|n| n <= MAX_ELEMENTS))?;
    let dims = [None].into_iter().chain(element.fixed_dims()?.into_iter().map(Some));
    Some(Type::Tensor(element.dtype()?, dims.collect::<Shape>()))
}

fn stacked(ty: &Type) -> Type {
    let Type::List { element, len } = ty else { return ty.clone() };
    Type::list(rows(element).unwrap_or_else(|| stacked(element)), *len)
}

struct Stack;

impl<'p> Pass<'p> for Stack {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let old = r.old;
        let (prim, args) = match &inst.op {
            Op::Prim(prim, args) => (prim, args),
            Op::While(repeat) => {
                let hint = Vec::from_iter(inst.results.iter().map(|&it| stacked(old.ty(it))));
                let inits = r.values(b, &repeat.inits)?;
                let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
                    let region = if part == LoopPart::Cond { &repeat.cond } else { &repeat.body };
                    r.inline(self, b, region, carries)
                })?;
                let results = b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?;
                r.bind(&inst.results, &results);
                return Ok(());
            }
            _ => return r.copy(self, b, inst),
        };
        let (new, any) = (r.values(b, args)?, b.int(-1));
        let result = match prim {
            Prim::ListNew(element) => {
                b.prim(Prim::ListNew(rows(element).unwrap_or_else(|| stacked(element))), &new)?
            }
            Prim::Refine(ty) => b.refine(new[0], &stacked(ty))?,
            Prim::ListPush if let Some(Type::Tensor(dtype, _)) = rows(old.ty(args[1])) => {
                let row = old.ty(args[1]).element().and_then(Type::fixed_dims).unwrap_or_default();
                let row = b.dims(&row);
                let stack = b.prim(Prim::ListStack(dtype), &[new[1], row])?;
                b.prim(Prim::ListPush, &[new[0], stack])?
            }
            Prim::ListGet(_) if let Some(ty) = rows(old.ty(inst.results[0])) => {
                let stack = b.prim(Prim::ListGet(ty), &[new[0], new[1], any])?;
                b.prim(Prim::ListFromTensor, &[stack, any])?
            }
            Prim::ListGet(ty) if ty.element().is_some() => {
                b.prim(Prim::ListGet(stacked(ty)), &new)?
            }
            _ => return r.copy(self, b, inst),
        };
        r.bind(&inst.results, &[result]);
        Ok(())
    }
}
