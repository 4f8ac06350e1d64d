//! Products and convolutions under one set of names for every type that tiles multiply.

use anabranch_team::Team;

use crate::{Conv, Matrix, Number, Output, Packed, PackedFilter, conv, matmul, matmul_packed};

/// `f32`, `f64` or `i32`. Weights that are used again can be packed once. Packing into the same place
/// again reuses its memory.
pub trait Factor: Number {
    type Packed: Default + Send + Sync + 'static;
    type PackedFilter: Default + Send + Sync + 'static;

    fn pack(team: &Team, b: Matrix<Self>, into: &mut Self::Packed);

    /// `out = a × b`, where `packed` was made from `b`.
    fn matmul(
        team: &Team,
        a: Matrix<Self>,
        b: Matrix<Self>,
        packed: Option<&Self::Packed>,
        out: &mut [Self],
    );

    /// The result serves images of any size that agree with `conv` in [`Conv::suits_winograd`].
    fn pack_filter(team: &Team, conv: &Conv, filter: &[Self], into: &mut Self::PackedFilter);

    /// Convolves an input with a filter, from which `packed` was made.
    fn conv2d(
        team: &Team,
        conv: &Conv,
        operands: [&[Self]; 2],
        packed: Option<&Self::PackedFilter>,
        out: &mut [Self],
    );
}

macro_rules! float {
    ($type:ty) => {
        impl Factor for $type {
            type Packed = Packed<Self>;
            type PackedFilter = PackedFilter<Self>;

            fn pack(team: &Team, b: Matrix<Self>, into: &mut Packed<Self>) {
                into.pack(team, b);
            }

            fn matmul(
                team: &Team,
                a: Matrix<Self>,
                b: Matrix<Self>,
                packed: Option<&Packed<Self>>,
                out: &mut [Self],
            ) {
                match packed {
                    Some(packed) => matmul_packed(team, a, packed, Output::new(out)),
                    None => matmul(team, a, b, Output::new(out)),
                }
            }

            fn pack_filter(
                team: &Team,
                conv: &Conv,
                filter: &[Self],
                into: &mut PackedFilter<Self>,
            ) {
                conv::pack_floats(team, conv, filter, into);
            }

            fn conv2d(
                team: &Team,
                conv: &Conv,
                operands: [&[Self]; 2],
                packed: Option<&PackedFilter<Self>>,
                out: &mut [Self],
            ) {
                conv::convolve_floats(team, conv, operands, packed, out);
            }
        }
    };
}

float!(f32);
float!(f64);
