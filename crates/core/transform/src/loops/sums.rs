//! Batches the thin products that a loop only adds up, as it does for a weight's gradient.
//!
//! In `sum += aᵀ · g`, the rows of `a` and `g` go to two buffers instead, which are multiplied when
//! they are full and after the loop. So the sum is read and written once for many trips.

use anabranch_interp::builder;
use anabranch_ir::{
    Binary, Builder, Combine, Compare, Inst, LoopPart, Op, Pass, Prim, Producers, Program,
    Rebuilder, Value, Values, While, rebuild,
};
use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::MIN_TRIPS;

/// The rows that a buffer holds.
const ROWS: usize = 256;
/// A sum of fewer elements stays in the first-level cache, where adding to it is cheap.
const MIN_ELEMENTS: usize = 1024;

pub fn batch_sums(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Batch)
}

/// A carry to which each trip adds the product of `factors`, the first of them transposed.
struct Sum {
    carry: usize,
    factors: [Value; 2],
    dtype: DType,
    dims: [usize; 2],
    /// Those of each factor.
    rows: usize,
    /// How many trips fill the buffers.
    trips: usize,
}

fn sums(program: &Program, repeat: &While) -> Vec<Sum> {
    let most_trips = repeat.constant_trips(&program.values).unwrap_or(u64::MAX);
    let (body, producers, mut uses) =
        (&repeat.body, Producers::new(&repeat.body), FxHashMap::default());
    for region in [body, &repeat.cond] {
        for x in region.insts.iter().flat_map(|inst| inst.op.uses()).chain(region.results.clone()) {
            *uses.entry(x).or_insert(0) += 1;
        }
    }
    let sum = |(carry, (&param, &next)): (usize, (&Value, &Value))| {
        let (Prim::Binary(Binary::Add), &[x, y]) = producers.prim(next)? else { return None };
        let product = if x == param { y } else { (y == param).then_some(x)? };
        let (Prim::MatMul { transpose_a: true, transpose_b: false }, &[a, g]) =
            producers.prim(product)?
        else {
            return None;
        };
        let (&[rows, height], &[_, width]) =
            (&program.ty(a).fixed_dims()?[..], &program.ty(g).fixed_dims()?[..])
        else {
            return None;
        };
        let trips = (ROWS.checked_div(rows)? as u64).min(most_trips);
        let private = [param, next, product].iter().all(|x| uses[x] == 1)
            && !uses.contains_key(&repeat.cond.params[carry]);
        let pays = trips >= MIN_TRIPS && height * width >= MIN_ELEMENTS;
        let (dtype, dims) = (program.ty(a).dtype()?, [height, width]);
        (private && pays && program.ty(param) == program.ty(product)).then_some(Sum {
            carry,
            factors: [a, g],
            dtype,
            dims,
            rows,
            trips: trips as usize,
        })
    };
    body.params.iter().zip(&body.results).enumerate().filter_map(sum).collect()
}

struct Batch;

impl<'p> Pass<'p> for Batch {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let Op::While(repeat) = &inst.op else { return r.copy(self, b, inst) };
        let (sums, width) = (sums(r.old, repeat), repeat.inits.len());
        let mut inits = r.values(b, &repeat.inits)?;
        // Each sum adds three carries: the rows filled so far, and the two buffers.
        for sum in &sums {
            inits.push(b.int(0));
            for columns in sum.dims {
                let shape = b.dims(&[sum.rows * sum.trips, columns]);
                inits.push(b.zeros(sum.dtype, shape)?);
            }
        }
        let hint = [r.old_types(&inst.results), b.types(&inits[width..])].concat();
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            if part == LoopPart::Cond {
                return r.inline(self, b, &repeat.cond, carries);
            }
            let mut next = r.inline(self, b, &repeat.body, carries)?;
            for (sum, state) in sums.iter().zip(carries[width..].chunks(3)) {
                let factors = r.values(b, &sum.factors)?;
                let stepped = sum.step(b, carries[sum.carry], state, &factors)?;
                next[sum.carry] = stepped[0];
                next.extend_from_slice(&stepped[1..]);
            }
            Ok(next)
        })?;
        b.set_origin(inst.origin.clone());
        let mut finals = b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?;
        for (sum, state) in sums.iter().zip(finals.clone()[width..].chunks(3)) {
            let start = b.int(0);
            let (a, g) =
                (b.slice(state[1], 0, start, state[0])?, b.slice(state[2], 0, start, state[0])?);
            finals[sum.carry] = add_product(b, finals[sum.carry], a, g)?;
        }
        r.bind(&inst.results, &finals);
        Ok(())
    }
}

impl Sum {
    /// The total, then the state, after one more trip.
    fn step(
        &self,
        b: &mut Builder,
        total: Value,
        state: &[Value],
        factors: &[Value],
    ) -> Result<Values> {
        let put = Prim::UpdateSlice { axis: 0, stride: 1, combine: Combine::Set };
        let a = b.prim(put.clone(), &[state[1], factors[0], state[0]])?;
        let g = b.prim(put, &[state[2], factors[1], state[0]])?;
        let (rows, capacity) = (b.int(self.rows as i64), b.int((self.rows * self.trips) as i64));
        let filled = b.add(state[0], rows)?;
        let is_full = b.compare(Compare::Eq, filled, capacity)?;
        let mut next = b.branch(is_full, 2, |b, is_full| {
            Ok(if is_full {
                smallvec![add_product(b, total, a, g)?, b.int(0)]
            } else {
                smallvec![total, filled]
            })
        })?;
        next.extend([a, g]);
        Ok(next)
    }
}

fn add_product(b: &mut Builder, total: Value, a: Value, g: Value) -> Result<Value> {
    let product = b.matmul(a, g, true, false)?;
    b.add(total, product)
}
