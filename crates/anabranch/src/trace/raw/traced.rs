//! One meaning for a `jit` function, however it is reached.
//!
//! What the function reads from outside is fixed when it is first traced for some types. If `f`
//! reads an array that then changes, `f(x)` goes on using the old one, and so must `grad(f)(x)`,
//! although that traces `f` again. So the first trace is kept, and replaces the later ones.

use anabranch_ir::{Op, Program, Type};
use anabranch_tensor::{Result, Tensor, ensure};

use super::closure::Closure;
use super::control::Body;
use super::item::{Item, Items, types};
use super::stack::{Derivatives, Purpose, here, is_staging, open_derivatives};

const SCOPE: &str = "a jit function";

/// A `jit` function, traced for some arguments.
pub struct Traced {
    pub(super) closure: Closure,
    params: Vec<Type>,
    /// Whether it was shown arguments that are constants of the trace around it.
    saw_constants: bool,
    /// How many derivatives were to be taken of it.
    order: usize,
}

impl Traced {
    /// For any arguments of these types.
    #[track_caller]
    pub fn general(params: Vec<Type>, body: Body) -> Result<Self> {
        let closure = Closure::trace(Purpose::staging(SCOPE), &params, &here(), body)?;
        Ok(Self { closure, params, saw_constants: false, order: open_derivatives() })
    }

    /// For a call with `args`. Inside another `jit` function, those that are constants stay so.
    #[track_caller]
    pub fn new(args: &[Item], body: Body) -> Result<Self> {
        let is_nested = is_staging();
        let is_constant = |arg: &Item| is_nested && !arg.is_traced() && arg.tensor().is_ok();
        let traced = Self::general(types(args), &mut |params| {
            let shown = |(param, arg)| if is_constant(arg) { Item::clone(arg) } else { param };
            body(params.into_iter().zip(args).map(shown).collect())
        })?;
        Ok(Self { saw_constants: args.iter().any(is_constant), ..traced })
    }

    pub fn params(&self) -> &[Type] {
        &self.params
    }

    /// Whether it holds for every later call with arguments of these types.
    pub fn is_lasting(&self) -> bool {
        let has_custom_rules = self.closure.depends_on_order && self.order > 0;
        !(self.saw_constants || has_custom_rules || self.uses_traced_values())
    }

    fn uses_traced_values(&self) -> bool {
        self.closure.captures.iter().any(Item::is_traced)
    }

    /// Whether this lasting trace of `body` is to be used in place of a `later` one. It cannot be if
    /// it lacks the custom derivatives that `later` has, and then `body` must not have changed.
    #[track_caller]
    pub fn replaces(&self, later: &Self, body: Body) -> Result<bool> {
        if later.uses_traced_values() {
            return Ok(false);
        }
        if !self.closure.depends_on_order || later.order == 0 {
            return Ok(true);
        }
        let purpose = Purpose { derivatives: Derivatives::None, ..Purpose::staging(SCOPE) };
        let again = Closure::trace(purpose, &self.params, &here(), body)?;
        ensure!(
            is_same(&self.closure.program, &again.program),
            "what a jit function reads from outside has changed since it was compiled, so its derivative would not fit its value; pass that as an argument"
        );
        Ok(false)
    }

    /// Makes the function part of the open trace or, if there is none, runs it once.
    #[track_caller]
    pub fn call(&self, args: &[Item]) -> Result<Items> {
        self.closure.call(&here(), args)
    }
}

/// Whether two traces made the same instructions on the same constants.
fn is_same(a: &Program, b: &Program) -> bool {
    let outline = |program: &Program| -> Vec<_> {
        let operand = |value| {
            let bits = |constant: &Tensor| constant.bytes().ok().map(<[u8]>::to_vec);
            (value, program.constant(value).and_then(bits))
        };
        let instructions = program.walk().map(|inst| {
            let prim = if let Op::Prim(prim, _) = &inst.op { Some(prim.to_string()) } else { None };
            let yielded = inst.op.regions().flat_map(|region| region.results.iter().copied());
            (prim, inst.op.operands().chain(yielded).map(operand).collect::<Vec<_>>())
        });
        let results = program.main().body.results.iter().copied().map(operand).collect();
        instructions.chain([(None, results)]).collect()
    };
    outline(a) == outline(b)
}
