//! Conversion between dtypes, by way of a form that holds any number exactly.

use anabranch_tensor::{Complex32, Complex64, DType, Result, Tensor, bail, bf16, dispatch, f16};

#[derive(Clone, Copy)]
enum Exact {
    Signed(i64),
    Unsigned(u64),
    Inexact(Complex64),
}

trait Number: Copy {
    fn exact(self) -> Exact;
    fn nearest(number: Exact) -> Self;
}

macro_rules! numbers {
    ($($T:ident: $x:ident => $exact:expr, $n:ident => $nearest:expr;)*) => {$(
        impl Number for $T {
            fn exact(self) -> Exact {
                let $x = self;
                $exact
            }

            fn nearest($n: Exact) -> Self {
                $nearest
            }
        }
    )*};
    ($variant:ident: $($T:ident)*) => {
        numbers! {$(
            $T: x => Exact::$variant(Into::into(x)), n => match n {
                Exact::Signed(n) => n as $T,
                Exact::Unsigned(n) => n as $T,
                Exact::Inexact(n) => n.re as $T,
            };
        )*}
    };
}

numbers!(Signed: i8 i16 i32 i64);
numbers!(Unsigned: u8 u16 u32 u64);
numbers!(Inexact: f64);
numbers! {
    f32: x => f64::from(x).exact(), n => match n {
        Exact::Signed(n) => n as f32,
        Exact::Unsigned(n) => n as f32,
        Exact::Inexact(n) => n.re as f32,
    };
    f16: x => x.to_f64().exact(), n => f16::from_f32(f32::nearest(n));
    bf16: x => x.to_f64().exact(), n => bf16::from_f32(f32::nearest(n));
    bool: x => u8::from(x).exact(), n => Complex64::nearest(n) != Complex64::ZERO;
    Complex32: x => Complex64::new(x.re.into(), x.im.into()).exact(),
        n => Complex32::new(f32::nearest(n), Complex64::nearest(n).im as f32);
    Complex64: x => Exact::Inexact(x),
        n => if let Exact::Inexact(n) = n { n } else { f64::nearest(n).into() };
}

pub fn cast(x: Tensor, to: DType) -> Result<Tensor> {
    const CHUNK: usize = 512;
    if x.dtype() == to {
        return Ok(x);
    }
    let mut result = Tensor::zeros(to, x.dims())?;
    let mut chunk = vec![Exact::Signed(0); x.len().min(CHUNK)];
    for start in (0..x.len()).step_by(CHUNK) {
        dispatch!(x.dtype(), [bool int half float complex],
            T => widen::<T>(&x.data()?[start..], &mut chunk), _ => bail!("a string is not a number"));
        dispatch!(to, [bool int half float complex],
            T => narrow::<T>(&chunk, &mut result.data_mut()?[start..]), _ => bail!("a number is not a string"));
    }
    Ok(result)
}

fn widen<T: Number>(from: &[T], to: &mut [Exact]) {
    for i in 0..from.len().min(to.len()) {
        to[i] = from[i].exact();
    }
}

fn narrow<T: Number>(from: &[Exact], to: &mut [T]) {
    for i in 0..from.len().min(to.len()) {
        to[i] = T::nearest(from[i]);
    }
}

/// The dtype in which arithmetic on `dtype` is done.
pub fn working(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}
