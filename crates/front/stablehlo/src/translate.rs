//! Walking blocks: each operation's operands are gathered and its rule adds instructions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use anabranch_ir::{Builder, MAX_NESTING, Value, Values, deeper};
use anabranch_library::formula::{Site, Term, build, values};
use anabranch_tensor::{Result, bail, ensure, err};
use rustc_hash::FxHashMap;

use crate::ops::{self, Rule};
use crate::{Block, Element, Id, Module, Operation, Type};

/// How many operations a module may have once its calls are inlined.
const MAX_OPERATIONS: usize = 4_000_000;

impl Module {
    /// The operations, custom calls and types that have no translation.
    pub fn unsupported(&self) -> BTreeSet<String> {
        let (mut missing, mut blocks) = (BTreeSet::new(), Vec::from_iter(self.functions.values()));
        while let Some(block) = blocks.pop() {
            for op in &block.operations {
                blocks.extend(&op.regions);
                missing.extend(ops::find(op).is_none().then(|| ops::title(op)));
                for (_, ty) in &op.results {
                    if let Element::Unsupported(name) = ty.element {
                        missing.insert(name.into());
                    }
                }
            }
        }
        missing
    }

    /// The results of the function `main`. Tokens are left out of those and of `args`.
    pub fn call_main<'a>(&self, site: Site<'a>, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        let (scope, mut given) = (Scope::new(self), args.iter());
        let main = scope.function("main")?;
        let wanted = main.params.iter().filter(|(_, ty)| ty.element != Element::Token).count();
        ensure!(wanted == args.len(), "the module takes {wanted} arguments, not {}", args.len());
        let mut params = vec![];
        for (_, ty) in &main.params {
            let element = ty.element;
            params.push(match (element != Element::Token).then(|| given.next()).flatten() {
                None => ops::token(site),
                Some(&arg) => {
                    let arg = if let Element::Float8(it) = element { it.decode(arg) } else { arg };
                    let dtype = element.dtype()?;
                    // The index of the platform has whichever width JAX was set to.
                    let is_index = params.is_empty() && dtype.is_signed() && arg.as_int().is_some();
                    let fits = is_index || arg.dtype() == dtype;
                    ensure!(fits, "the module takes {dtype}, not {}", arg.dtype());
                    arg.cast(dtype).expect(ty.shape.clone())
                }
            });
        }
        let results = scope.terms(site, main, &params)?;
        let outer = |(id, result): (&Id, Term<'a>)| match scope.element(*id) {
            Some(Element::Token) => None,
            Some(Element::Float8(format)) => Some(format.encode(result)),
            _ => Some(result),
        };
        Ok(main.results.iter().zip(results).filter_map(outer).collect())
    }
}

impl Operation {
    /// The results of an operation that belongs to no module, on `args` instead of its operands.
    pub fn apply<'a>(&self, site: Site<'a>, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        Scope::new(&Module::default()).apply(site, self, args)
    }
}

/// The values of the operations that have been translated. No function calls itself, so the next
/// call of one may overwrite those of the last.
pub(crate) struct Scope<'m> {
    module: &'m Module,
    values: RefCell<FxHashMap<Id, (Value, Element)>>,
    /// Whether a block on scalars is being applied to whole tensors.
    is_lifted: Cell<bool>,
    depth: Cell<usize>,
    operations: Cell<usize>,
}

impl<'m> Scope<'m> {
    fn new(module: &'m Module) -> Self {
        let (values, is_lifted, depth, operations) = Default::default();
        Self { module, values, is_lifted, depth, operations }
    }

    pub fn function(&self, name: &str) -> Result<&'m Block> {
        self.module.functions.get(name).ok_or_else(|| err!("the module has no function '{name}'"))
    }

    pub fn value(&self, id: Id) -> Result<Value> {
        self.values.borrow().get(&id).map(|it| it.0).ok_or_else(|| err!("a value is not defined"))
    }

    /// The stored type of a value's elements.
    pub fn element(&self, id: Id) -> Option<Element> {
        self.values.borrow().get(&id).map(|it| it.1)
    }

    fn bind(&self, names: &[(Id, Type)], values: &[Value]) -> Result<()> {
        let (wanted, given) = (names.len(), values.len());
        ensure!(wanted == given, "expected {wanted} values, got {given}");
        let entries = names.iter().zip(values).map(|((id, ty), &value)| (*id, (value, ty.element)));
        self.values.borrow_mut().extend(entries);
        Ok(())
    }

    /// Adds a block to the current region, and gives its results.
    pub fn run(&self, b: &mut Builder, block: &Block, args: &[Value]) -> Result<Values> {
        let depth = self.depth.get();
        ensure!(depth < MAX_NESTING, ResourceExhausted, "calls nest over {MAX_NESTING} deep");
        self.bind(&block.params, args)?;
        self.depth.set(depth + 1);
        let ran = deeper(|| block.operations.iter().try_for_each(|op| self.step(b, op)));
        self.depth.set(depth);
        ran.and_then(|()| block.results.iter().map(|&id| self.value(id)).collect())
    }

    /// [`run`](Self::run), on terms.
    pub fn terms<'a>(
        &self,
        site: Site<'a>,
        block: &Block,
        args: &[Term<'a>],
    ) -> Result<Vec<Term<'a>>> {
        let args = values(args)?;
        Ok(site.terms(&site.with(|b| self.run(b, block, &args))?))
    }

    /// Applies a block on scalars to each element of `args`, which have one shape.
    pub fn lifted<'a>(&self, block: &Block, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        let Some(first) = args.first() else { bail!("an operand is missing") };
        let was_lifted = self.is_lifted.replace(true);
        let results = self.terms(first.site, block, args);
        self.is_lifted.set(was_lifted);
        let dims = first.dims()?;
        Ok(results?.into_iter().map(|result| ops::filling(result, &dims)).collect())
    }

    fn step(&self, b: &mut Builder, op: &Operation) -> Result<()> {
        self.operations.set(self.operations.get() + 1);
        let is_modest = self.operations.get() <= MAX_OPERATIONS;
        ensure!(is_modest, ResourceExhausted, "the module has over {MAX_OPERATIONS} operations");
        let args: Values = op.operands.iter().map(|&id| self.value(id)).collect::<Result<_>>()?;
        let results = build(b, &args, |site, args| self.apply(site, op, args));
        let bound = results.and_then(|results| self.bind(&op.results, &results));
        bound.map_err(|error| error.note(format!("in StableHLO's {}", ops::title(op))))
    }

    fn apply<'a>(
        &self,
        site: Site<'a>,
        op: &Operation,
        args: &[Term<'a>],
    ) -> Result<Vec<Term<'a>>> {
        let Some(rule) = ops::find(op) else {
            bail!(NotFound, "{} is not supported", ops::title(op))
        };
        let is_scalar = op.ty().is_ok_and(|ty| ty.shape.rank() == Some(0));
        if self.is_lifted.get() {
            match (rule, &*op.name) {
                (_, "reshape" | "broadcast_in_dim") if is_scalar => return Ok(args.into()),
                (Rule::Unary(_) | Rule::Binary(_) | Rule::Elementwise(_), _) if is_scalar => {}
                (_, "call" | "composite") => {}
                _ => bail!(Unimplemented, "a region that combines elements must be elementwise"),
            }
        }
        let call = ops::Call { site, op, args, scope: self };
        let results = match rule {
            Rule::Unary(f) => call.args().map(|[x]| vec![f(x)]),
            Rule::Binary(f) => call.args().map(|[x, y]| vec![f(x, y)]),
            // Windows and products need not mind that they may be empty.
            Rule::Single(_) if let Some(empty) = ops::empty(site, op.ty()?) => Ok(vec![empty]),
            Rule::Elementwise(f) | Rule::Single(f) => f(call).map(|result| vec![result]),
            Rule::Several(f) => return f(call),
        }?;
        Ok(match op.ty()?.element {
            Element::Float8(format) => vec![format.round(results[0])],
            _ => results,
        })
    }
}
