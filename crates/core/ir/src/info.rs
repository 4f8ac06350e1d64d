//! The one table of facts about primitives that passes and back ends decide by.
//!
//! It has no wildcard, so a primitive without a row does not compile.

use crate::{Combine, Prim, Reduction};

#[derive(Clone, Copy, Debug)]
pub struct Info {
    pub class: Class,
    /// One for each operand. The last stands for any that follow.
    roles: &'static [Role],
    pub tangent: Tangent,
    pub cost: Cost,
    /// Whether it looks at elements as numbers, so that flushing subnormals can change its result.
    pub reads_numbers: bool,
    /// Whether the first result is the first operand with a part changed, which takes time in
    /// proportion to that part if nothing else holds the operand.
    pub in_place: bool,
}

/// How the result follows from the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It is the first operand.
    Identity,
    /// Each element depends only on the same element of each operand, after broadcasting.
    Elementwise,
    /// Each element is one of a data operand's, or zero, whatever the dtype is.
    Movement,
    /// Each run along the last axis depends only on the same run of the one operand, whose shape
    /// the result has.
    Rowwise,
    /// Any other way of making a tensor's elements.
    Tensor,
    /// It takes or gives a list.
    List,
    /// It handles whole values, which need not be tensors, or only looks at a shape.
    Whole,
}

/// What an operand is to its primitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// What the result is made of.
    Data,
    /// Positions to read or write. Their shape has a part in the result's.
    Indices,
    /// The index at which a slice starts.
    Start,
    /// An index or a shape whose value decides dimensions of the result.
    Size,
}

/// How a derivative passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tangent {
    /// None does.
    Zero,
    /// It is the same primitive on the tangents of the data operands.
    Linear,
    /// A rule of the primitive's own says.
    ByRule,
}

/// The work for each element of the result. Each back end puts its own numbers to these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// About one machine instruction, or a copy.
    Simple,
    Quotient,
    /// A quotient, rounded to a whole number, or what that leaves.
    Remainder,
    Root,
    /// One short polynomial, as for `exp`.
    Exponential,
    /// A longer polynomial or several, as for `sin`.
    Series,
    /// A function of two operands that is computed in extra precision, as for `pow`.
    Power,
    /// Simple steps, more of them the larger the operands are.
    Combining,
    /// Much more than a copy, or not known.
    Heavy,
}

impl Info {
    pub fn role(&self, operand: usize) -> Role {
        self.roles[operand.min(self.roles.len() - 1)]
    }

    /// The position of the first operand that has one of `roles`.
    pub fn find(&self, roles: &[Role]) -> Option<usize> {
        self.roles.iter().position(|role| roles.contains(role))
    }

    /// The operands that are tensors to it, and then those that only give it a start or a size.
    pub fn split<'a, T>(&self, operands: &'a [T]) -> (&'a [T], &'a [T]) {
        operands.split_at(self.find(&[Role::Start, Role::Size]).unwrap_or(operands.len()))
    }
}

impl Prim {
    #[inline]
    pub fn info(&self) -> Info {
        use Class::{Elementwise, Identity, List, Movement, Rowwise, Tensor, Whole};
        use Cost::{Combining, Heavy, Simple};
        use Role::{Data, Indices, Size, Start};
        use Tangent::{ByRule, Linear, Zero};

        let row = |class, roles, tangent, cost| {
            let reads_numbers = !matches!(class, Identity | Movement | List);
            Info { class, roles, tangent, cost, reads_numbers, in_place: false }
        };
        let copies = |info| Info { reads_numbers: false, ..info };
        let in_place = |info| Info { in_place: true, ..info };
        let update = |roles, combine| {
            in_place(match combine {
                Combine::Set => row(Movement, roles, Linear, Combining),
                Combine::Add => row(Tensor, roles, Linear, Combining),
                Combine::Mul | Combine::Max | Combine::Min => row(Tensor, roles, ByRule, Combining),
            })
        };
        let of_reduction = |op| if op == Reduction::Sum { Linear } else { ByRule };

        match *self {
            Self::Unary(op) => row(Elementwise, &[Data], ByRule, op.cost()),
            Self::Binary(op) => row(Elementwise, &[Data], ByRule, op.cost()),
            Self::Compare(_) => row(Elementwise, &[Data], Zero, Simple),
            Self::Select => copies(row(Elementwise, &[Data], ByRule, Simple)),
            Self::Cast(_) => row(Elementwise, &[Data], Linear, Simple),
            Self::Bitcast(_) => copies(row(Elementwise, &[Data], ByRule, Simple)),

            Self::Shape => copies(row(Whole, &[Data], Zero, Simple)),
            Self::Reshape | Self::Broadcast => row(Movement, &[Data, Size], Linear, Simple),
            Self::SumTo => row(Tensor, &[Data, Size], Linear, Combining),
            Self::Iota(_) => row(Tensor, &[Size], Zero, Simple),
            Self::Transpose(_) => row(Movement, &[Data], Linear, Simple),
            Self::Concat { .. } | Self::Pad { .. } => row(Movement, &[Data], Linear, Simple),
            Self::Slice { .. } => row(Movement, &[Data, Start, Size], Linear, Simple),
            Self::UpdateSlice { combine, .. } => update(&[Data, Data, Start], combine),
            Self::Gather(_) => row(Movement, &[Data, Indices], Linear, Simple),
            Self::Scatter(_, combine) => update(&[Data, Indices, Data], combine),
            Self::NonZero => row(Tensor, &[Data], Zero, Heavy),

            Self::Reduce { op, .. } => row(Tensor, &[Data], of_reduction(op), Combining),
            Self::ArgReduce { .. } => row(Tensor, &[Data], Zero, Heavy),
            Self::Cumulative { op, .. } => row(Tensor, &[Data], of_reduction(op), Heavy),
            Self::Softmax { .. } => row(Rowwise, &[Data], ByRule, Heavy),
            Self::MatMul { .. } => row(Tensor, &[Data], ByRule, Combining),
            Self::Conv(_) => row(Tensor, &[Data], ByRule, Heavy),
            Self::ConvImageGrad(_) => row(Tensor, &[Data, Data, Size], ByRule, Heavy),
            Self::ConvFilterGrad(_) => row(Tensor, &[Data, Data, Size], ByRule, Heavy),

            Self::ListNew(_) => row(List, &[Size], Zero, Heavy),
            Self::ListFromTensor | Self::ListStack(_) => row(List, &[Data, Size], Linear, Heavy),
            Self::ListLen => row(List, &[Data], Zero, Simple),
            Self::ListElementShape => row(List, &[Data], Zero, Heavy),
            Self::ListGet(_) => row(List, &[Data, Indices, Size], Linear, Simple),
            Self::ListSet => in_place(row(List, &[Data, Indices, Data], Linear, Heavy)),
            Self::ListPush => in_place(row(List, &[Data], Linear, Heavy)),
            Self::ListPop(_) | Self::ListResize => {
                in_place(row(List, &[Data, Size], Linear, Heavy))
            }
            Self::ZerosLike => copies(row(Whole, &[Data], Zero, Simple)),
            Self::Accumulate => row(Whole, &[Data], Linear, Heavy),

            Self::Read => copies(row(Whole, &[Data], Linear, Heavy)),
            Self::Write | Self::Keep | Self::Fail { .. } => {
                copies(row(Whole, &[Data], Zero, Heavy))
            }
            Self::Refine(_) | Self::Watch => row(Identity, &[Data], Linear, Simple),
            Self::StopGradient => row(Identity, &[Data], Zero, Simple),
            Self::Host(_) => row(Whole, &[Data], ByRule, Heavy),
        }
    }

    pub fn is_elementwise(&self) -> bool {
        self.info().class == Class::Elementwise
    }
}
