//! A traced function, with the outer values that it uses.

use anabranch_ir::{Builder, Datum, Origin, Program, Rebuilder, Type, Value, Values};
use anabranch_tensor::Result;

use super::control::Body;
use super::item::{Item, Items};
use super::stack::{Purpose, Trace, apply_at, within};

#[derive(Clone)]
pub struct Closure {
    /// Takes the function's arguments, and then `captures`.
    pub(super) program: Program,
    pub(super) captures: Items,
    /// Whether it might be another program if more derivatives, or fewer, were to be taken of it.
    pub(super) depends_on_order: bool,
}

/// A closure whose captures have their values in the program being built.
pub(super) struct Bound<'a> {
    program: &'a Program,
    captures: &'a [Value],
}

type BuildWith<'a> = &'a dyn Fn(&mut Builder, &[Value], &[Bound]) -> Result<Values>;

impl Closure {
    /// The effects of a recording happen only when the closure is called.
    pub(super) fn trace(
        purpose: Purpose,
        params: &[Type],
        origin: &Origin,
        body: Body,
    ) -> Result<Self> {
        let (mut trace, results) = within(purpose, params, origin, body)?;
        let main = trace.builder.end_function("main", &results);
        let Trace { builder, captures, depends_on_order, .. } = trace;
        Ok(Self { program: builder.finish(main)?, captures, depends_on_order })
    }

    pub(super) fn result_types(&self) -> &[Type] {
        &self.program.main().result_types
    }

    /// What it captures, if none of that is a value of an open trace.
    pub(super) fn data(&self) -> Result<Vec<Datum>> {
        self.captures.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown())).collect()
    }

    pub(super) fn call(&self, origin: &Origin, args: &[Item]) -> Result<Items> {
        Self::apply(&[self], origin, args, &|b, args, closures| closures[0].inline(b, args))
    }

    /// The results of the instructions that `build` adds, which may inline `closures`.
    pub(super) fn apply(
        closures: &[&Self],
        origin: &Origin,
        args: &[Item],
        build: BuildWith,
    ) -> Result<Items> {
        let all: Items = args
            .iter()
            .chain(closures.iter().flat_map(|closure| &closure.captures))
            .cloned()
            .collect();
        apply_at(origin, &all, &|b, values| {
            let (args, mut rest) = values.split_at(args.len());
            let mut bound = vec![];
            for Self { program, captures, .. } in closures {
                bound.push(Bound { program, captures: &rest[..captures.len()] });
                rest = &rest[captures.len()..];
            }
            build(b, args, &bound)
        })
    }
}

impl Bound<'_> {
    pub fn inline(&self, b: &mut Builder, args: &[Value]) -> Result<Values> {
        let origin = b.origin().clone();
        let results = Rebuilder::new(self.program).inline(
            &mut (),
            b,
            &self.program.main().body,
            &[args, self.captures].concat(),
        );
        b.set_origin(origin);
        results
    }
}
