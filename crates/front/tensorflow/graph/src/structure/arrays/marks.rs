//! TensorFlow's checks on an array's elements, made as the graph runs. Beside the array's list goes
//! a list of int32 that says of each element whether it is fresh, written or read.

use anabranch_tensor::{Shape, Tensor};

use super::Access;
use super::lists::Writer;
use super::sites::ArraySite;
use crate::{Attr, DataType, Node, Port};

/// What an unwritten element of the marks reads as.
const FRESH: i32 = 0;
const WRITTEN: i32 = 1;
const READ: i32 = 2;
const I32: DataType = DataType::I32;

impl Writer<'_, '_> {
    /// The marks of a new array, whose elements are in `list`.
    pub fn new_marks(&mut self, list: Port) -> Port {
        let inputs = [self.shape(&Shape::scalar()), self.length(list)];
        self.shaped("TensorListReserve", &inputs, I32)
    }

    /// Checks and notes an op with these `inputs`, which left the array as `list`. Gives the marks.
    pub fn mark(
        &mut self,
        access: Access,
        inputs: &[Port],
        site: &ArraySite,
        [list, mut marks]: [Port; 2],
    ) -> Port {
        let is_single = matches!(access, Access::Read | Access::Write);
        if access.writes() && !(is_single && site.size.is_some()) {
            let length = self.length(list);
            marks = self.add(Node::new("", "TensorListResize", [marks, length]));
        }
        let indices = match access {
            Access::Read | Access::Write | Access::Gather | Access::Scatter => inputs[1],
            _ => {
                let inputs = [self.int(0), self.length(list), self.int(1)];
                self.add(Node::new("", "Range", inputs))
            }
        };
        let scalar = self.shape(&Shape::scalar());
        let fetch = if is_single { "TensorListGetItem" } else { "TensorListGather" };
        let old = self.list_op(fetch, &[marks, indices, scalar], I32);
        let (new, test, mark, problem) = match access.writes() {
            true => (WRITTEN, "Equal", FRESH, "has already been written or read"),
            false => (READ, "NotEqual", READ, "was cleared when it was first read"),
        };
        if access.writes() || site.clears {
            let mark = self.int(mark);
            let mut is_fine = self.typed(test, &[old, mark], I32);
            if !is_single {
                is_fine = self.all_and_distinct(is_fine, indices);
            }
            self.require(is_fine, &format!("an element of the TensorArray {problem}:"), indices);
        }
        let new = self.int(new);
        if is_single {
            return self.list_op("TensorListSetItem", &[marks, indices, new], I32);
        }
        let shape = self.typed("Shape", &[indices], I32);
        let new = self.typed("Fill", &[shape, new], I32);
        self.list_op("TensorListScatterIntoExistingList", &[marks, new, indices], I32)
    }

    /// Whether all of `flags` are true, and no index is repeated.
    fn all_and_distinct(&mut self, flags: Port, indices: Port) -> Port {
        let axis = self.int(0);
        let all = self.add(Node::new("", "All", [flags, axis]));
        let unique = self.typed("Unique", &[indices], I32);
        let sizes = [unique, indices].map(|vector| self.typed("Size", &[vector], I32));
        let are_distinct = self.typed("Equal", &sizes, I32);
        self.add(Node::new("", "LogicalAnd", [all, are_distinct]))
    }

    fn require(&mut self, condition: Port, message: &str, indices: Port) {
        let message = self.constant(Tensor::scalar(message.as_bytes().to_vec()));
        let check = Node::new("", "Assert", [condition, message, indices]);
        let check = self.add(check.with("T", Attr::list([DataType::STRING, I32])));
        self.wait_for(check);
    }

    fn int(&mut self, n: i32) -> Port {
        self.constant(Tensor::scalar(n))
    }
}
