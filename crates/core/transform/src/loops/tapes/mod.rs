//! Passes that store the tapes of a gradient in fewer, flatter buffers.
//!
//! A *tape* is a list that starts empty, gains one element on each trip of a loop, and is not looked
//! at until the loop has ended.

mod flatten;
mod join;
mod stack;

pub use flatten::flatten_tapes;
pub use join::join_tapes;
pub use stack::stack_tapes;

use anabranch_ir::{Inst, Op, Prim, Program, Type, Value, While};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

struct Tape<'p> {
    carry: usize,
    element: &'p Type,
    push: &'p Inst,
    item: Value,
    /// Those that only state the finished tape's length.
    refinements: Vec<&'p Inst>,
    /// The other instructions that take the finished tape.
    users: Vec<&'p Inst>,
}

/// Where each list of a program comes from and goes.
struct Lists<'p> {
    program: &'p Program,
    producers: FxHashMap<Value, &'p Inst>,
    /// `None` stands for a region that gives the list.
    users: FxHashMap<Value, SmallVec<[Option<&'p Inst>; 1]>>,
}

impl<'p> Lists<'p> {
    fn of(program: &'p Program) -> Self {
        let mut lists =
            Self { program, producers: FxHashMap::default(), users: FxHashMap::default() };
        let is_list = |x: &Value| program.ty(*x).element().is_some();
        for inst in program.walk() {
            lists.producers.extend(inst.results.iter().filter(|x| is_list(x)).map(|&x| (x, inst)));
            for x in inst.op.operands().filter(is_list) {
                lists.users.entry(x).or_default().push(Some(inst));
            }
        }
        let bodies = program.functions().map(|(_, function)| &function.body);
        for region in bodies.chain(program.walk().flat_map(|inst| inst.op.regions())) {
            for x in region.results.iter().copied().filter(is_list) {
                lists.users.entry(x).or_default().push(None);
            }
        }
        lists
    }

    fn users(&self, list: Value) -> &[Option<&'p Inst>] {
        self.users.get(&list).map_or(&[], |users| users)
    }

    /// The tapes of the loop `inst`.
    fn tapes(&self, inst: &'p Inst, repeat: &'p While) -> Vec<Tape<'p>> {
        let tape = |(carry, &end)| self.tape(repeat, carry, end);
        inst.results.iter().enumerate().filter_map(tape).collect()
    }

    /// The instruction that pushes onto a carry, if it starts empty and the loop does no more with it.
    fn push(&self, repeat: &While, carry: usize) -> Option<&'p Inst> {
        let [init, tested, taken, given] = repeat.carries().map(|values| values[carry]);
        let push = *self.producers.get(&given)?;
        let pushes = matches!(&push.op, Op::Prim(Prim::ListPush, args) if args[0] == taken);
        let is_private = [init, taken, given].iter().all(|&x| self.users(x).len() == 1)
            && self.users(tested).is_empty();
        (pushes && is_private && self.makes_empty(self.producers.get(&init)?)).then_some(push)
    }

    /// Whether `inst` makes an empty list that promises no shape and has no limit.
    fn makes_empty(&self, inst: &Inst) -> bool {
        let setting = |&x: &Value| self.program.values.constant_int(x);
        matches!(&inst.op, Op::Prim(Prim::ListNew(_), args) if args.iter().map(setting).eq([0, -1, -1].map(Some)))
    }

    /// The type that a finished tape is sure to have.
    fn finished(&self, repeat: &While, element: &Type) -> Type {
        Type::list(
            element.clone(),
            repeat.constant_trips(&self.program.values).map(|trips| trips as usize),
        )
    }

    fn tape(&self, repeat: &'p While, carry: usize, end: Value) -> Option<Tape<'p>> {
        let (element, push) = (self.program.ty(end).element()?, self.push(repeat, carry)?);
        let (mut refinements, mut users, mut pending) = (vec![], vec![], vec![end]);
        while let Some(list) = pending.pop() {
            for &user in self.users(list) {
                match &user?.op {
                    Op::Prim(Prim::Refine(ty), _) if *ty == self.finished(repeat, element) => {
                        refinements.push(user?);
                        pending.push(user?.results[0]);
                    }
                    _ => users.push(user?),
                }
            }
        }
        Some(Tape { carry, element, push, item: operand(push, 1), refinements, users })
    }

    /// Whether `inst` reads one element of a list of `element`s, and expects no more of it.
    fn is_read(&self, inst: &Inst, element: &Type) -> bool {
        matches!(inst.op, Op::Prim(Prim::ListGet(_), _))
            && self.program.ty(inst.results[0]) == element
    }
}

/// Operand `position` of a primitive.
fn operand(inst: &Inst, position: usize) -> Value {
    inst.op.operands().nth(position).expect("the primitive has been checked")
}
