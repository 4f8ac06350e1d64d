//! Spares a text generator's products the work that its source asks for but does not need.
//!
//! ```text
//! matmul_nt(%q, concat(%cache, %k))      concat(matmul_nt(%q, %cache), matmul_nt(%q, %k))
//! matmul(%p, concat(%cache, %v))         add(matmul(slice(%p), %cache), matmul(slice(%p), %v))
//! gather(matmul(%states, %w), %last)     matmul(gather(%states, %last), %w)
//! ```
//!
//! The first two read a cache where it lies, instead of copying it for each token. The third computes
//! the scores of a prompt's last token alone.

use anabranch_ir::{Builder, Indexing, Inst, Op, Pass, Prim, Program, Rebuilder, Value, rebuild};
use anabranch_library::formula::{Term, build};
use anabranch_tensor::{DType, Dims, Result};
use rustc_hash::FxHashMap;

/// Copying fewer elements is as quick as another product.
const LEAST_CACHE: usize = 4096;
const MAX_PARTS: usize = 3;

/// The new program, unless there is nothing to rewrite. It is to be optimised again.
pub fn trim_products(program: &Program) -> Result<Option<Program>> {
    if !program.walk().any(|inst| matches!(inst.op, Op::Prim(Prim::MatMul { .. }, _))) {
        return Ok(None);
    }
    let mut pass = Trim::new(program);
    let has_work = program.walk().any(|inst| pass.rewrite(inst).is_some());
    has_work.then(|| rebuild(program, anabranch_interp::builder(), &mut pass)).transpose()
}

struct Trim<'p> {
    program: &'p Program,
    /// What made each value that is used once, and in the region that defines it.
    private: FxHashMap<Value, (&'p Prim, &'p [Value])>,
}

enum Rewrite<'p> {
    ByParts { left: Value, parts: &'p [Value], batch: Dims, is_transposed: bool },
    RowsFirst { pick: &'p Prim, product: &'p Prim, operands: Vec<Value> },
}

impl<'p> Trim<'p> {
    fn new(program: &'p Program) -> Self {
        let (mut uses, mut private) = (FxHashMap::<Value, usize>::default(), FxHashMap::default());
        let bodies = program.functions().map(|(_, function)| &function.body);
        // A capture counts as a use here, and again inside.
        for region in bodies.chain(program.walk().flat_map(|inst| inst.op.regions())) {
            let used = region.insts.iter().flat_map(|inst| inst.op.uses());
            used.chain(region.results.clone()).for_each(|it| *uses.entry(it).or_default() += 1);
        }
        for inst in program.walk() {
            if let (Op::Prim(prim, args), [result]) = (&inst.op, &inst.results[..])
                && uses.get(result) == Some(&1)
            {
                private.insert(*result, (prim, &args[..]));
            }
        }
        Self { program, private }
    }

    fn dims(&self, value: Value) -> Option<Dims> {
        self.program.ty(value).fixed_dims()
    }

    fn rewrite(&self, inst: &'p Inst) -> Option<Rewrite<'p>> {
        let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return None };
        match *prim {
            Prim::MatMul { transpose_a: false, transpose_b } => {
                self.by_parts([args[0], args[1]], result, transpose_b)
            }
            Prim::Gather(Indexing { axis, batch_dims: 0, lenient: false })
            | Prim::Slice { axis, .. } => {
                let &(product @ Prim::MatMul { transpose_a: false, .. }, factors) =
                    self.private.get(&args[0])?
                else {
                    return None;
                };
                let (whole, picked) = (self.dims(args[0])?, self.dims(result)?);
                let are_rows = axis + 1 < whole.len() && self.dims(factors[1])?.len() == 2;
                let is_fewer = 2 * picked.iter().product::<usize>() <= whole.iter().product();
                let operands = [&[factors[1], factors[0]], &args[1..]].concat();
                (are_rows && is_fewer && whole.iter().product::<usize>() >= LEAST_CACHE)
                    .then_some(Rewrite::RowsFirst { pick: prim, product, operands })
            }
            _ => None,
        }
    }

    fn by_parts(
        &self,
        [left, right]: [Value; 2],
        result: Value,
        is_transposed: bool,
    ) -> Option<Rewrite<'p>> {
        let (dims, mut joined) = (self.dims(right)?, right);
        while let (Prim::Reshape, inner) = self.private.get(&joined)? {
            joined = inner[0];
        }
        let (&(Prim::Concat { axis }, parts), own) =
            (self.private.get(&joined)?, self.dims(joined)?)
        else {
            return None;
        };
        let (batch, sides) = dims.split_last_chunk::<2>()?;
        let is_wide = matches!(self.program.ty(result).dtype()?, DType::F32 | DType::F64);
        // The scores, which are cut or joined instead, must be much smaller than the cache.
        let scores = self.program.ty(if is_transposed { result } else { left }).element_count()?;
        let is_large = dims.iter().product::<usize>() >= LEAST_CACHE.max(4 * scores);
        let is_known = parts.len() <= MAX_PARTS && parts.iter().all(|&it| self.dims(it).is_some());
        (own.ends_with(sides) && axis + 2 == own.len() && is_wide && is_large && is_known)
            .then(|| Rewrite::ByParts { left, parts, batch: batch.into(), is_transposed })
    }
}

impl<'p> Pass<'p> for Trim<'p> {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let results = match self.rewrite(inst) {
            None => return r.copy(self, b, inst),
            Some(Rewrite::ByParts { left, parts, batch, is_transposed }) => {
                let operands = r.values(b, &[&[left], parts].concat())?;
                build(b, &operands, |_, it| Ok(vec![by_parts(it, &batch, is_transposed)?]))?
            }
            Some(Rewrite::RowsFirst { pick, product, operands }) => {
                let operands = r.values(b, &operands)?;
                build(b, &operands, |s, operands| {
                    let rows = s.prim(pick.clone(), &operands[1..]).expand(&[0]);
                    Ok(vec![s.prim(product.clone(), &[rows, operands[0]]).squeeze(&[0])])
                })?
            }
        };
        r.bind(&inst.results, &results);
        Ok(())
    }
}

/// The product of the first operand with the others, which were joined along their rows.
fn by_parts<'a>(operands: &[Term<'a>], batch: &[usize], is_transposed: bool) -> Result<Term<'a>> {
    let (left, s, mut start) = (operands[0], operands[0].site, 0);
    let mut products = vec![];
    for part in &operands[1..] {
        let [rows, columns] = [part.known_dim(part.axis(-2)?)?, part.known_dim(part.axis(-1)?)?];
        let dims = batch.iter().chain([&rows, &columns]).map(|&size| s.size(size));
        let part = part.reshape(&Vec::from_iter(dims));
        products.push(match is_transposed {
            true => left.matmul_transposed(false, part, true),
            false => left.slice(left.axis(-1)?, s.size(start), s.size(rows)).matmul(part),
        });
        start += rows;
    }
    Ok(match is_transposed {
        true => s.concat(&products, products[0].axis(-1)?),
        false => products[1..].iter().fold(products[0], |sum, &product| sum + product),
    })
}
