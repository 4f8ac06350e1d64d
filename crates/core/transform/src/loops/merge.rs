//! Turns the products of one matrix by several that a loop does not change, such as a recurrent
//! cell's gates, into one product by those matrices side by side.

use anabranch_interp::builder;
use anabranch_ir::{Builder, Inst, Op, Pass, Program, Rebuilder, Value, While, rebuild};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

use super::{MIN_TRIPS, Product};
use crate::regions::InstId;

/// A product by a larger matrix gains too little to pay for copying it.
const MAX_WEIGHTS: usize = 1 << 16;

pub fn merge_products(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Merge::default())
}

#[derive(Default)]
struct Merge {
    columns: FxHashMap<InstId, Columns>,
}

/// Where a product's matrix lies in the joined one.
struct Columns {
    joined: Value,
    start: usize,
    len: usize,
}

impl<'p> Pass<'p> for Merge {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Op::While(repeat) = &inst.op {
            self.join_matrices(r, b, repeat)?;
        }
        let (Some(columns), Op::Prim(_, args)) = (self.columns.get(&InstId::of(inst)), &inst.op)
        else {
            return r.copy(self, b, inst);
        };
        let (left, start, len) =
            (r.value(b, args[0])?, b.int(columns.start as i64), b.int(columns.len as i64));
        // The builder gives each of the group the same product.
        let all = b.matmul(left, columns.joined, false, false)?;
        r.bind(&inst.results, &[b.slice(all, 1, start, len)?]);
        Ok(())
    }
}

/// What the products that are merged have in common.
fn kin<'a>(product: &'a Product) -> (Value, usize, Option<&'a str>) {
    (product.left, product.rows, product.inst.origin.device())
}

impl Merge {
    fn join_matrices(&mut self, r: &mut Rebuilder, b: &mut Builder, repeat: &While) -> Result<()> {
        if repeat.constant_trips(&r.old.values).is_some_and(|trips| trips < MIN_TRIPS) {
            return Ok(());
        }
        let products =
            repeat.body.insts.iter().filter_map(|inst| Product::of(r.old, &repeat.body, inst));
        let mut products: Vec<_> =
            products.filter(|product| product.rows * product.columns <= MAX_WEIGHTS).collect();
        products.sort_by(|a, b| kin(a).cmp(&kin(b)));
        for group in products.chunk_by(|a, b| kin(a) == kin(b)).filter(|group| group.len() > 1) {
            let outer = b.set_origin(group[0].inst.origin.clone());
            let matrices: Vec<_> =
                group.iter().map(|product| product.matrix(r, b)).collect::<Result<_>>()?;
            let (joined, mut start) = (b.concat(&matrices, 1)?, 0);
            b.set_origin(outer);
            for product in group {
                self.columns.insert(
                    InstId::of(product.inst),
                    Columns { joined, start, len: product.columns },
                );
                start += product.columns;
            }
        }
        Ok(())
    }
}
