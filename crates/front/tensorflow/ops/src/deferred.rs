//! A node that is translated at run time, on its actual operands.

use anabranch_front::Resources;
use anabranch_front::deferred::{self, Attempt};
pub(crate) use anabranch_front::deferred::{Deferred, is_differentiable};
use anabranch_graph::Node;
use anabranch_ir::{Builder, Value};
use anabranch_tensor::Result;

use crate::context::Context;

pub(crate) struct Recipe {
    pub node: Node,
    pub resources: Resources,
    pub scope: String,
}

impl deferred::Recipe for Recipe {
    fn op(&self) -> &str {
        &self.node.op
    }

    fn build(&self, b: &mut Builder, args: &[Value]) -> Result<Attempt> {
        Context::new(b, &self.node, args, &self.resources, &self.scope).attempt()
    }
}
