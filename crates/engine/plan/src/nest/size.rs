//! Sizes and positions as formulas in what is known only at run time.

use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

/// The unknowns in a product, by number and in order.
type Factors = SmallVec<[usize; 2]>;

/// A polynomial in a nest's unknowns. Equal polynomials have equal forms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size(SmallVec<[(Factors, i64); 1]>);

impl Size {
    /// The unknown with this number.
    pub fn unknown(number: usize) -> Self {
        Self::sum([(Factors::from_elem(number, 1), 1)])
    }

    fn sum(products: impl IntoIterator<Item = (Factors, i64)>) -> Self {
        let mut products: SmallVec<[_; 1]> = products.into_iter().collect();
        products.sort_unstable();
        products.dedup_by(|next, kept| {
            let alike = next.0 == kept.0;
            kept.1 = kept.1.wrapping_add(if alike { next.1 } else { 0 });
            alike
        });
        products.retain(|product| product.1 != 0);
        Self(products)
    }

    /// The value, if it depends on no unknown.
    pub fn fixed(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [(factors, constant)] if factors.is_empty() => Some(*constant),
            _ => None,
        }
    }

    /// The quotient by a constant that divides every constant factor.
    pub(super) fn divided(&self, divisor: i64) -> Option<Self> {
        let divide = |(factors, n): &(Factors, i64)| {
            (n.checked_rem(divisor)? == 0).then(|| (factors.clone(), n / divisor))
        };
        self.0.iter().map(divide).collect::<Option<_>>().map(Self)
    }

    /// The products to add up, each as its unknowns and its constant factor.
    pub fn products(&self) -> impl Iterator<Item = (&[usize], i64)> {
        self.0.iter().map(|(factors, constant)| (&factors[..], *constant))
    }
}

impl From<i64> for Size {
    fn from(constant: i64) -> Self {
        Self::sum([(Factors::new(), constant)])
    }
}

impl From<usize> for Size {
    fn from(constant: usize) -> Self {
        Self::from(constant as i64)
    }
}

impl Add for &Size {
    type Output = Size;
    fn add(self, other: Self) -> Size {
        Size::sum(self.0.iter().chain(&other.0).cloned())
    }
}

impl Sub for &Size {
    type Output = Size;
    fn sub(self, other: Self) -> Size {
        let negated = other.0.iter().map(|(factors, n)| (factors.clone(), n.wrapping_neg()));
        Size::sum(self.0.iter().cloned().chain(negated))
    }
}

impl Mul for &Size {
    type Output = Size;
    fn mul(self, other: Self) -> Size {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        Size::sum(pairs.map(|(a, b)| {
            let mut factors: Factors = a.0.iter().chain(&b.0).copied().collect();
            factors.sort_unstable();
            (factors, a.1.wrapping_mul(b.1))
        }))
    }
}

/// `start` plus each loop's counter times its step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    pub start: Size,
    pub steps: Vec<Size>,
}

impl Affine {
    pub(super) fn zero(loops: usize) -> Self {
        Self { start: Size::default(), steps: vec![Size::default(); loops] }
    }

    pub(super) fn times(&self, factor: &Size) -> Self {
        Self { start: &self.start * factor, steps: self.steps.iter().map(|s| s * factor).collect() }
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        let steps = self.steps.iter().zip(&other.steps).map(|(a, b)| a + b).collect();
        Self { start: &self.start + &other.start, steps }
    }

    pub(super) fn shifted(mut self, by: &Size) -> Self {
        self.start = &self.start + by;
        self
    }
}
