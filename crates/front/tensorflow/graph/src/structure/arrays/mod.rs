//! TensorArrays and Stacks become lists. `sites` finds the array behind each handle, `thread`
//! passes each array's list from op to op in the scheduled order and through branches and loops,
//! and `lists` translates each op. Flows stay as plain floats, and handles become integers.
//! Where `misuse` cannot prove that no element is used twice, `marks` checks it at run time.

mod bound;
mod lists;
mod marks;
mod misuse;
mod sites;
mod thread;

use anabranch_tensor::Result;

use super::Request;
use super::program::Program;

/// An op on an array or a stack, whatever its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    NewArray,
    Grad,
    Write,
    Read,
    Scatter,
    Unpack,
    Gather,
    Pack,
    Split,
    Concat,
    Size,
    NewStack,
    Push,
    Pop,
    Close,
}

impl Access {
    fn of(op: &str) -> Option<Self> {
        Some(match op.strip_suffix("V3").or(op.strip_suffix("V2")).unwrap_or(op) {
            "TensorArray" => Self::NewArray,
            "TensorArrayGrad" => Self::Grad,
            "TensorArrayWrite" => Self::Write,
            "TensorArrayRead" => Self::Read,
            "TensorArrayScatter" => Self::Scatter,
            "TensorArrayUnpack" => Self::Unpack,
            "TensorArrayGather" => Self::Gather,
            "TensorArrayPack" => Self::Pack,
            "TensorArraySplit" => Self::Split,
            "TensorArrayConcat" => Self::Concat,
            "TensorArraySize" => Self::Size,
            "Stack" => Self::NewStack,
            "StackPush" => Self::Push,
            "StackPop" => Self::Pop,
            "TensorArrayClose" | "StackClose" => Self::Close,
            _ => return None,
        })
    }

    fn creates(self) -> bool {
        matches!(self, Self::NewArray | Self::NewStack)
    }

    /// Whether this reads or writes elements of an array.
    fn touches_elements(self) -> bool {
        use Access::*;
        matches!(self, Write | Read | Scatter | Unpack | Gather | Pack | Split | Concat)
    }

    fn writes(self) -> bool {
        matches!(
            self,
            Self::Write | Self::Scatter | Self::Unpack | Self::Split | Self::Push | Self::Pop
        )
    }
}

pub(super) fn is_creator(op: &str) -> bool {
    Access::of(op).is_some_and(Access::creates)
}

pub(super) fn is_writer(op: &str) -> bool {
    Access::of(op).is_some_and(Access::writes)
}

pub(super) fn convert(program: &mut Program, request: &Request) -> Result<()> {
    if !program.items.iter().any(|item| is_creator(&item.node.op)) {
        return Ok(());
    }
    let sites = sites::Sites::find(program, request)?;
    thread::thread(program, &sites, request.client)
}
