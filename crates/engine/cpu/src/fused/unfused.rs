//! What runs in place of a fused kernel whose guards fail.
//!
//! The usual cause is a dimension, unknown when compiling, that turns out to be 1 and to broadcast.
//! The region is then compiled again with those dimensions known. The interpreter does the rest.

use std::sync::{Arc, Mutex, PoisonError};

use anabranch_ir::{Datum, Env, Op, Program, Region, Type};
use anabranch_team::Team;
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

use crate::Executable;

/// How many patterns of ones a region is compiled for.
const MAX_VARIANTS: usize = 8;

pub struct Unfused {
    /// Primitives, with one result each.
    region: Region,
    capture_types: Vec<Type>,
    result_types: Vec<Type>,
    constants: FxHashMap<anabranch_ir::Value, Datum>,
    team: Arc<Team>,
    /// `None` where the operands cannot agree.
    variants: Mutex<FxHashMap<Vec<Type>, Option<Arc<Executable>>>>,
}

impl Unfused {
    pub fn new(program: &Program, region: &Region, team: Arc<Team>) -> Self {
        let used = region.insts.iter().flat_map(|inst| inst.op.operands());
        let constant = |value| Some((value, Datum::from(program.constant(value)?.clone())));
        Self {
            region: region.clone(),
            capture_types: region.captures.iter().map(|&it| program.ty(it).clone()).collect(),
            result_types: region.insts.iter().map(|it| program.ty(it.results[0]).clone()).collect(),
            constants: used.chain(region.results.iter().copied()).filter_map(constant).collect(),
            team,
            variants: Mutex::default(),
        }
    }

    /// The region's results, given its captures.
    pub fn run(&self, args: Vec<Datum>, env: &Env) -> Result<Vec<Datum>> {
        match self.variant(&args) {
            Some(executable) => executable.run(&args, env),
            None => self.interpret(args, env),
        }
    }

    fn variant(&self, args: &[Datum]) -> Option<Arc<Executable>> {
        let with_ones = |(ty, arg): (&Type, &Datum)| {
            let (Type::Tensor(dtype, shape), Datum::Tensor(arg)) = (ty, arg) else {
                return ty.clone();
            };
            let dim = |(axis, &size): (usize, &usize)| shape.dim(axis).or((size == 1).then_some(1));
            Type::Tensor(*dtype, arg.dims().iter().enumerate().map(dim).collect())
        };
        let types: Vec<_> = self.capture_types.iter().zip(args).map(with_ones).collect();
        // A variant's own guards may fail too, but then there is nothing more to learn.
        (types != self.capture_types).then_some(())?;
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        (variants.len() < MAX_VARIANTS || variants.contains_key(&types)).then_some(())?;
        variants.entry(types).or_insert_with_key(|it| self.compile(it).ok().map(Arc::new)).clone()
    }

    fn compile(&self, types: &[Type]) -> Result<Executable> {
        let mut b = anabranch_interp::builder();
        let params = b.begin_function(types);
        let mut values: FxHashMap<_, _> =
            self.region.captures.iter().copied().zip(params).collect();
        for (&value, constant) in &self.constants {
            values.insert(value, b.constant(constant.tensor()?.clone()));
        }
        for inst in &self.region.insts {
            let Op::Prim(prim, args) = &inst.op else { continue };
            let args: Vec<_> = args.iter().map(|arg| values[arg]).collect();
            b.set_origin(inst.origin.clone());
            values.extend(inst.results.iter().copied().zip(b.emit(prim.clone(), &args)?));
        }
        let results: Vec<_> = self.region.results.iter().map(|it| values[it]).collect();
        let entry = b.end_function("broadcasting", &results);
        Executable::compile(&b.finish(entry)?, self.team.clone())
    }

    fn interpret(&self, args: Vec<Datum>, env: &Env) -> Result<Vec<Datum>> {
        let mut values = self.constants.clone();
        values.extend(self.region.captures.iter().copied().zip(args));
        for (inst, ty) in self.region.insts.iter().zip(&self.result_types) {
            let Op::Prim(prim, args) = &inst.op else { continue };
            let args = args.iter().map(|arg| values[arg].clone()).collect();
            let results = anabranch_interp::eval(prim, args, std::slice::from_ref(ty), env);
            let results = results.map_err(|error| inst.origin.blame(error))?;
            values.extend(inst.results.iter().copied().zip(results));
        }
        Ok(self.region.results.iter().map(|it| values[it].clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use anabranch_tensor::Tensor;

    use super::*;

    #[test]
    fn a_dimension_that_broadcasts_is_compiled_once() {
        let text = "func main(%x: float32[?,?], %y: float32[?,?]) -> (float32[?,?]) {
            %sum: float32[?,?] = add(%x, %y)
            yield %sum
        }";
        let program = anabranch_ir::parse(text).unwrap();
        let body = &program.main().body;
        let region = Region { captures: body.params.to_vec(), ..body.clone() };
        let unfused = Unfused::new(&program, &region, Team::new(1).into());
        let filled =
            |dims: [usize; 2], x: f32| Tensor::new(&dims, vec![x; dims[0] * dims[1]]).unwrap();
        for rows in 2..6 {
            let args = vec![filled([rows, 30], 1.0).into(), filled([rows, 1], 2.0).into()];
            let sum = unfused.run(args, &Env::default()).unwrap();
            assert_eq!(sum[0].tensor().unwrap(), &filled([rows, 30], 3.0));
        }
        assert_eq!(unfused.variants.lock().unwrap().values().flatten().count(), 1);
    }
}
