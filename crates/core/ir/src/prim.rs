//! The closed set of primitives. Each one's comment lists its operands.
//!
//! An *index* is an int32 or int64 scalar, and a *shape* is such a vector. A *partial shape* may
//! hold -1 for an unknown dimension, or be the scalar -1 for an unknown rank. Primitives that name
//! an axis need operands of known rank.

use anabranch_tensor::{DType, Dims, Error};

use crate::elementwise::named;
use crate::{Binary, Compare, Host, Type, Unary};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// `x`
    Unary(Unary),
    /// `x, y`, of one dtype, broadcast as in NumPy.
    Binary(Binary),
    /// `x, y`, likewise.
    Compare(Compare),
    /// `condition, if_true, if_false`, broadcast.
    Select,
    /// `x`. Floats become integers by truncation, saturating; a complex number loses its imaginary
    /// part; anything but zero is true.
    Cast(DType),
    /// `x`, read as another real dtype of the same size.
    Bitcast(DType),

    /// `x`. Gives its dimensions as an int64 vector.
    Shape,
    /// `x, shape`. One dimension may be -1, for whatever is left.
    Reshape,
    /// `x, shape`
    Broadcast,
    /// `x, shape`. Sums over the axes along which `shape` broadcasts to `x`.
    SumTo,
    /// `len`. Gives 0, 1, ... as a vector.
    Iota(DType),
    /// `x`. Axis `i` of the result is axis `permutation[i]` of `x`.
    Transpose(Dims),
    /// `x, ...`
    Concat {
        axis: usize,
    },
    /// `x, value`. Puts `low[i]` and `high[i]` copies of the scalar `value` around axis `i`.
    Pad {
        low: Dims,
        high: Dims,
    },
    /// `x, start, len`. Takes positions `start + i * stride` for `i < len`; one out of range fails.
    /// The stride may be negative, but not zero.
    Slice {
        axis: usize,
        stride: isize,
    },
    /// `x, update, start`. Combines `update` into the slice of its own size.
    UpdateSlice {
        axis: usize,
        stride: isize,
        combine: Combine,
    },
    /// `x, indices`. Replaces `axis` by the axes of `indices` that follow the batch axes.
    Gather(Indexing),
    /// `x, indices, updates`. Combines `updates`, in order, into what the same gather would read.
    Scatter(Indexing, Combine),
    /// `mask`. Gives the positions at which a bool vector is true, as int64.
    NonZero,

    /// `x`. Removes `axes`, which are in increasing order. On bools, max is any and min is all.
    Reduce {
        op: Reduction,
        axes: Dims,
    },
    /// `x`. The position of the first maximum or minimum along `axis`, which must not be empty.
    /// NaN never wins: the search starts from position 0 and the reduction's identity.
    ArgReduce {
        op: Reduction,
        axis: usize,
        dtype: DType,
    },
    /// `x`. A running reduction.
    Cumulative {
        op: Reduction,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
    /// `x`. Along the last axis.
    Softmax {
        log: bool,
    },
    /// `a, b`, of rank 2 or more. Leading axes broadcast.
    MatMul {
        transpose_a: bool,
        transpose_b: bool,
    },
    /// `image, filter`, as NHWC and HWIO. The groups are the image's channels over the filter's.
    Conv(ConvSpec),
    /// `cotangent, filter, image_shape`
    ConvImageGrad(ConvSpec),
    /// `image, cotangent, filter_shape`
    ConvFilterGrad(ConvSpec),

    /// `len, element_shape, max_len`: an index, a partial shape, and an index or -1. Gives a list
    /// of unwritten elements, whose element type starts out as the one given (often `Never`).
    ListNew(Type),
    /// `x, element_shape`. Gives the rows of `x`.
    ListFromTensor,
    /// `list, element_shape`. The partial shape helps to size unwritten elements and empty lists.
    ListStack(DType),
    /// `list`. Gives an int64.
    ListLen,
    /// `list`. Gives the partial shape promised for its elements, as int64.
    ListElementShape,
    /// `list, index, element_shape`. The element must have the given type. An unwritten one is
    /// zeros, sized by the partial shapes, the result's type or the other elements.
    ListGet(Type),
    /// `list, index, element`
    ListSet,
    /// `list, element`
    ListPush,
    /// `list, element_shape`. Gives the shorter list and the element, read as by `ListGet`.
    ListPop(Type),
    /// `list, len`. New elements are unwritten.
    ListResize,
    /// `x`. Zeros in the form of a tensor, a variable's content, or each written element of a list.
    /// Anything else stays as it is.
    ZerosLike,
    /// `x, y`: tensors of one shape, or lists of one length, added element by element.
    /// Of what is not a number, the first is kept.
    Accumulate,

    /// `variable`
    Read,
    /// `variable, content`. No result.
    Write,

    /// `x`. Fails unless `x` has this type.
    Refine(Type),
    /// `x`. Has no derivative.
    StopGradient,
    /// `x`. A copy that is never folded or merged, so that a derivative can be taken by it.
    Watch,
    /// `x, ...`. No result; its operands are computed, and so may fail, even if unused.
    Keep,
    /// `data, ...`. Fails, with the first `shown` elements of each operand after the message.
    /// Its one result has the type `Never`.
    Fail {
        error: Error,
        shown: usize,
    },
    Host(Host),
}

named! {
    Reduction { Sum = "sum", Prod = "prod", Max = "max", Min = "min", }

    /// How an update meets the element that is already there.
    Combine { Set = "set", Add = "add", Mul = "mul", Max = "max", Min = "min", }
}

impl Reduction {
    /// The op that combines two partial results of this dtype.
    pub fn binary(self, dtype: DType) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Prod => Binary::Mul,
            Self::Max if dtype == DType::Bool => Binary::Or,
            Self::Min if dtype == DType::Bool => Binary::And,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        }
    }
}

impl Combine {
    /// The op that takes the old element and the update, or `None` if the update replaces it.
    pub fn binary(self) -> Option<Binary> {
        match self {
            Self::Set => None,
            Self::Add => Some(Binary::Add),
            Self::Mul => Some(Binary::Mul),
            Self::Max => Some(Binary::Max),
            Self::Min => Some(Binary::Min),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Indexing {
    pub axis: usize,
    /// How many leading axes the operand and the indices share; at most `axis`.
    pub batch_dims: usize,
    /// Whether an index out of range reads zeros and writes nothing, instead of failing.
    pub lenient: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvSpec {
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub padding: Padding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    /// As much as makes the output the input over the stride, rounded up; the odd one goes last.
    Same,
    /// Before and after each spatial axis.
    Explicit([[usize; 2]; 2]),
}

impl ConvSpec {
    /// The output's size along a spatial axis and the padding before it, or `None` if the filter
    /// does not fit.
    pub fn extent(&self, axis: usize, image: usize, filter: usize) -> Option<(usize, usize)> {
        let stride = self.strides[axis];
        let window = filter.checked_sub(1)?.checked_mul(self.dilations[axis])?.checked_add(1)?;
        match self.padding {
            Padding::Same => {
                let output = image.div_ceil(stride);
                let covered = (output.saturating_sub(1) * stride).checked_add(window)?;
                Some((output, covered.saturating_sub(image) / 2))
            }
            Padding::Explicit(padding) => {
                let [before, after] = padding[axis];
                let padded = image.checked_add(before)?.checked_add(after)?;
                Some((padded.checked_add(stride)?.checked_sub(window)? / stride, before))
            }
        }
    }
}
