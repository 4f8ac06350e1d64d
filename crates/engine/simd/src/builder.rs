//! Recording a program: constants, variables and control flow.
//!
//! Equal operations are recorded once, and each is placed outside every loop that it does not
//! depend on. So callers write the plain formula where they use it, addresses included.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::program::{Comparison, Id, MAX_LANES, Op, Program, Statement, Test, Ty};
use crate::{Kernel, Level, Scalar, Value};

/// Records a vector program. Mixing types wrongly is a bug in the caller, and panics.
pub struct Builder {
    level: Level,
    state: RefCell<State>,
}

struct State {
    program: Program,
    /// The open blocks, outermost first.
    scopes: Vec<Scope>,
    /// For each value, the position in `scopes` of the block that computes it.
    depths: Vec<usize>,
    /// The reusable values of all open blocks.
    known: FxHashMap<(Op, Ty), Id>,
}

#[derive(Default)]
struct Scope {
    is_loop: bool,
    body: Vec<Statement>,
}

/// A value that changes: a counter, an accumulator or a result of a branch.
#[derive(Clone, Copy)]
pub struct Variable<'b> {
    builder: &'b Builder,
    number: u32,
    ty: Ty,
}

impl<'b> Variable<'b> {
    /// What the variable holds at this point.
    pub fn get(self) -> Value<'b> {
        self.builder.pinned(Op::Get(self.number), self.ty)
    }

    /// Changes what it holds.
    pub fn set(self, value: Value<'b>) {
        self.builder.push(Statement::Set(self.number, value.fit(self.ty).id));
    }
}

/// What a branch or a loop depends on. It is the same for all lanes.
#[derive(Clone, Copy)]
pub struct Condition {
    test: Test,
    known: Option<bool>,
}

impl Condition {
    /// Whether one index is less than another.
    pub fn less(a: Value<'_>, b: Value<'_>) -> Self {
        Self::compare(Comparison::Lt, a, b)
    }

    /// Whether two indices differ.
    pub fn differ(a: Value<'_>, b: Value<'_>) -> Self {
        Self::compare(Comparison::Ne, a, b)
    }

    /// Whether any lane of a mask is true.
    pub fn any(mask: Value<'_>) -> Self {
        assert!(mask.ty.is_mask());
        Self { test: Test::Any(mask.id), known: mask.constant().map(|bits| bits != 0) }
    }

    fn compare(comparison: Comparison, a: Value<'_>, b: Value<'_>) -> Self {
        assert_eq!((a.ty, b.ty), (Ty::Index, Ty::Index));
        let known = a.constant().zip(b.constant()).map(|(a, b)| comparison.holds(a, b));
        let known = known.or((a.id == b.id).then(|| comparison.holds(0, 0)));
        Self { test: Test::Compare(comparison, a.id, b.id), known }
    }
}

impl Builder {
    /// Starts a program on vectors of `lanes`: a power of two from [`Level::lanes`] to
    /// [`MAX_LANES`].
    pub fn new(level: Level, lanes: usize) -> Self {
        assert!(lanes.is_power_of_two() && (level.lanes()..=MAX_LANES).contains(&lanes));
        let program =
            Program { lanes, values: vec![], variables: vec![], functions: vec![], body: vec![] };
        let scopes = vec![Scope::default()];
        let state = State { program, scopes, depths: vec![], known: FxHashMap::default() };
        Self { level, state: RefCell::new(state) }
    }

    /// Compiles the program.
    pub fn finish(self) -> Kernel {
        let level = self.level;
        Kernel::new(self.program(), level)
    }

    /// The program as the plain evaluator runs it, which is what machine code is tested against.
    pub fn finish_evaluated(self) -> Kernel {
        Kernel::evaluated(self.program())
    }

    fn program(self) -> Program {
        let State { mut program, mut scopes, .. } = self.state.into_inner();
        program.body = scopes.swap_remove(0).body;
        program
    }

    pub(crate) fn level(&self) -> Level {
        self.level
    }

    /// The lanes in a vector.
    pub fn lanes(&self) -> usize {
        self.state.borrow().program.lanes
    }

    /// One of the four words that [`Kernel::call`] passes, as an index.
    pub fn param(&self, number: u8) -> Value<'_> {
        assert!(number < 4);
        self.pure(Op::Param(number), Ty::Index)
    }

    /// A constant index.
    pub fn index(&self, value: i64) -> Value<'_> {
        self.bits(Ty::Index, value)
    }

    /// An integer in every lane, converted to `ty`.
    pub fn integer(&self, ty: Ty, value: i64) -> Value<'_> {
        if ty.is_float() { self.float(ty, value as f64) } else { self.bits(ty, value) }
    }

    /// A float in every lane, rounded to `ty`.
    pub fn float(&self, ty: Ty, value: f64) -> Value<'_> {
        match ty {
            Ty::F32 => self.bits(ty, (value as f32).to_bits().into()),
            Ty::F64 => self.bits(ty, value.to_bits() as i64),
            _ => panic!("{ty:?} is not a float"),
        }
    }

    /// A truth value in every lane.
    pub fn truth(&self, value: bool) -> Value<'_> {
        self.bits(Ty::Mask32, -i64::from(value))
    }

    /// These bits in every lane.
    pub fn bits(&self, ty: Ty, bits: i64) -> Value<'_> {
        self.pure(Op::Const(if ty.is_wide() { bits } else { (bits as i32).into() }), ty)
    }

    /// Each lane's number, as `I32` or `I64`.
    pub fn iota(&self, ty: Ty) -> Value<'_> {
        assert_eq!(ty, ty.integer());
        self.pure(Op::Iota, ty)
    }

    /// The mask of the lanes whose number is less than an index.
    pub fn lanes_below<'b>(&'b self, end: Value<'b>) -> Value<'b> {
        let lanes = self.lanes() as i64;
        let end = end.max(0).min(lanes);
        match end.constant() {
            Some(end) if end == 0 || end == lanes => self.truth(end != 0),
            _ => self.iota(Ty::I32).lt(end.splat(Ty::I32)),
        }
    }

    /// A new variable.
    pub fn variable<'b>(&'b self, initial: Value<'b>) -> Variable<'b> {
        let number = {
            let variables = &mut self.state.borrow_mut().program.variables;
            variables.push(initial.ty);
            variables.len() as u32 - 1
        };
        let variable = Variable { builder: self, number, ty: initial.ty };
        variable.set(initial);
        variable
    }

    /// Runs `body` if the condition holds. Values leave the body only through variables.
    pub fn when(&self, condition: Condition, body: impl FnOnce()) {
        match condition.known {
            Some(true) => body(),
            Some(false) => {}
            None => {
                self.open(false);
                body();
                self.push(Statement::If(condition.test, self.close()));
            }
        }
    }

    /// Runs `body` once, and again for as long as the condition that it gives holds.
    pub fn repeat(&self, body: impl FnOnce() -> Condition) {
        self.open(true);
        let test = body().test;
        self.push(Statement::Repeat(self.close(), test));
    }

    /// Runs `body` on the indices from `start` in steps of `step` that are less than `end`.
    pub fn for_each<'b>(
        &'b self,
        start: Value<'b>,
        end: Value<'b>,
        step: usize,
        body: impl FnOnce(Value<'b>),
    ) {
        let step = step as i64;
        self.when(Condition::less(start, end), || {
            if start.constant().zip(end.constant()).is_some_and(|(start, end)| end - start <= step)
            {
                return body(start);
            }
            let counter = self.variable(start);
            self.repeat(|| {
                let current = counter.get();
                body(current);
                counter.set(current + step);
                Condition::less(counter.get(), end)
            });
        });
    }

    /// Ends the kernel with `status` if the condition holds.
    pub fn exit_if(&self, condition: Condition, status: i32) {
        if condition.known != Some(false) {
            self.push(Statement::ExitIf(condition.test, status));
        }
    }

    fn open(&self, is_loop: bool) {
        self.state.borrow_mut().scopes.push(Scope { is_loop, body: vec![] });
    }

    fn close(&self) -> Vec<Statement> {
        let state = &mut *self.state.borrow_mut();
        let body = state.scopes.pop().expect("a block is open").body;
        for statement in &body {
            if let Statement::Compute(id) = statement {
                state.known.remove(&state.program.values[id.index()]);
                state.depths[id.index()] = usize::MAX;
            }
        }
        body
    }

    pub(crate) fn push(&self, statement: Statement) {
        self.state.borrow_mut().scopes.last_mut().expect("a block is open").body.push(statement);
    }

    pub(crate) fn import(&self, function: Scalar) -> u32 {
        let functions = &mut self.state.borrow_mut().program.functions;
        functions.push(function);
        functions.len() as u32 - 1
    }

    pub(crate) fn op(&self, id: Id) -> Op {
        self.state.borrow().program.values[id.index()].0
    }

    pub(crate) fn value(&self, id: Id) -> Value<'_> {
        Value { builder: self, id, ty: self.state.borrow().program.ty(id) }
    }

    /// Records an operation that depends on nothing but its operands.
    pub(crate) fn pure(&self, op: Op, ty: Ty) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        if let Some(&id) = state.known.get(&(op, ty)) {
            return Value { builder: self, id, ty };
        }
        let mut depth = op.operands().map(|id| state.depths[id.index()]).max().unwrap_or(0);
        assert!(depth < state.scopes.len(), "a value is used outside its block");
        if op.reads_memory() {
            // A branch may be what keeps the address valid.
            depth = depth.max(state.scopes.iter().rposition(|it| !it.is_loop).unwrap_or(0));
        }
        // Leaving a branch gains nothing unless it also leaves a loop.
        depth += state.scopes[depth + 1..].iter().take_while(|it| !it.is_loop).count();
        let id = state.place(op, ty, depth);
        state.known.insert((op, ty), id);
        Value { builder: self, id, ty }
    }

    /// Records an operation that must run exactly here.
    pub(crate) fn pinned(&self, op: Op, ty: Ty) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        Value { builder: self, id: state.place(op, ty, state.scopes.len() - 1), ty }
    }
}

impl State {
    fn place(&mut self, op: Op, ty: Ty, depth: usize) -> Id {
        let id = Id(self.program.values.len() as u32);
        self.program.values.push((op, ty));
        self.depths.push(depth);
        self.scopes[depth].body.push(Statement::Compute(id));
        id
    }
}
