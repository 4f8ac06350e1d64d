//! Passes that store the tapes of a gradient in fewer, flatter buffers.
//!
//! A *tape* is a list that starts empty, gains one element on each trip of a loop, and is not looked
//! at until the loop has ended.

mod flatten;
mod join;

pub use flatten::flatten_tapes;
pub use join::join_tapes;

use anabranch_ir::{Inst, Op, Prim, Program, Type, Value, While};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

struct Tape<'p> {
    carry: usize,
    element: &'p Type,
    /// The instruction that makes the empty list.
    new: &'p Inst,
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
        let trips = repeat.constant_trips(&self.program.values).map(|trips| trips as usize);
        let tape = |(carry, &end)| self.tape(repeat, carry, end, trips);
        inst.results.iter().enumerate().filter_map(tape).collect()
    }

    fn tape(
        &self,
        repeat: &'p While,
        carry: usize,
        end: Value,
        trips: Option<usize>,
    ) -> Option<Tape<'p>> {
        let element = self.program.ty(end).element()?;
        let [init, tested, taken, given] = repeat.carries().map(|values| values[carry]);
        let (new, push) = (*self.producers.get(&init)?, *self.producers.get(&given)?);
        let (Op::Prim(Prim::ListNew(_), settings), Op::Prim(Prim::ListPush, args)) =
            (&new.op, &push.op)
        else {
            return None;
        };
        let setting = |&x: &Value| self.program.values.constant_int(x);
        let is_plain = settings.iter().map(setting).eq([0, -1, -1].map(Some));
        let is_private = [init, taken, given].iter().all(|&x| self.users(x).len() == 1)
            && self.users(tested).is_empty();
        (is_plain && is_private && args[0] == taken).then_some(())?;

        let (mut refinements, mut users, mut pending) = (vec![], vec![], vec![end]);
        while let Some(list) = pending.pop() {
            for &user in self.users(list) {
                match &user?.op {
                    Op::Prim(Prim::Refine(ty), _) if *ty == Type::list(element.clone(), trips) => {
                        refinements.push(user?);
                        pending.push(user?.results[0]);
                    }
                    _ => users.push(user?),
                }
            }
        }
        Some(Tape { carry, element, new, push, item: args[1], refinements, users })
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
