//! Diagonals and bands of matrices.

use anabranch_library::matrices::{self, heights};
use anabranch_tensor::{Result, bail, ensure};

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MatrixBandPart", |s| {
        let [x, below, above] = s.inputs();
        let ([rows, columns], [below, above]) =
            (matrices::size(x)?, [below, above].map(Term::scalar_index));
        (below.le(rows) & above.le(columns))
            .require("the band is wider than the matrix", &[below, above])?;
        let offset = heights([rows, columns]);
        Ok(x.only_where((below.lt(0) | offset.ge(-below)) & (above.lt(0) | offset.le(above))))
    }),
    single("Diag", |s| {
        let (x, dims) = (s.input(0), s.input(0).dims()?);
        ensure!(!dims.is_empty(), "a diagonal must not be a scalar");
        Ok(s.apply("MatrixDiag", &[], &[x.flatten()]).reshape(&dims.repeat(2)))
    }),
    single("DiagPart", |s| {
        let (x, dims) = (s.input(0), s.input(0).dims()?);
        let (half, other) = dims.split_at(dims.len() / 2);
        ensure!(half.len() == other.len() && !half.is_empty(), "{} has no diagonal", x.ty());
        s.vector(half)
            .eq(s.vector(other))
            .require("the two halves of the shape differ", &[x.shape()])?;
        let len = s.product(half);
        Ok(x.flatten().gather(0, s.iota(len) * (len + 1)).reshape(half))
    }),
    single("MatrixDiag", matrix_diag),
    single("MatrixDiagV2", matrix_diag),
    single("MatrixDiagV3", matrix_diag),
    single("MatrixDiagPart", diag_part),
    single("MatrixDiagPartV2", diag_part),
    single("MatrixDiagPartV3", diag_part),
    single("MatrixSetDiag", set_diag),
    single("MatrixSetDiagV2", set_diag),
    single("MatrixSetDiagV3", set_diag),
];

/// Diagonals `low` to `high`, packed as rows of one length with the highest first.
struct Band {
    low: i64,
    high: i64,
    /// Whether a short diagonal is at the right of its row, above and below the main one.
    right: [bool; 2],
}

impl Band {
    /// The band that an input names, or the main diagonal if there is no such input.
    fn new(s: NodeSite, input: usize) -> Result<Self> {
        let k = s.all_inputs().get(input).map_or(Ok(vec![0]), |k| k.known_ints())?;
        let (&[low @ high] | &[low, high]) = &k[..] else { bail!("k must have 1 or 2 entries") };
        ensure!(low <= high, "the band {k:?} is empty");
        let align = s.attr_or("align", "LEFT_LEFT")?;
        Ok(Self { low, high, right: [align.starts_with("RIGHT"), align.ends_with("RIGHT")] })
    }

    fn count(&self) -> i64 {
        self.high - self.low + 1
    }

    /// The length of the longest diagonal.
    fn width<'a>(&self, [rows, columns]: [Term<'a>; 2]) -> Result<Term<'a>> {
        let inside = |k: i64| rows.site.flag(k == 0) | (rows.gt(-k) & columns.gt(k));
        (inside(self.low) & inside(self.high))
            .require("a diagonal is outside the matrix", &[rows, columns])?;
        Ok((rows + self.high.min(0)).min(columns - self.low.max(0)))
    }

    /// The length of the diagonal at each `offset`, and where it starts in its row.
    fn extent<'a>(&self, offset: Term<'a>, size: [Term<'a>; 2]) -> Result<[Term<'a>; 2]> {
        let (s, len) = (offset.site, (size[0] + offset.min(0)).min(size[1] - offset.max(0)));
        let right = (offset.lt(0) | s.flag(self.right[0])) & (offset.gt(0) | s.flag(self.right[1]));
        Ok([len, (self.width(size)? - len).only_where(right)])
    }

    /// The batch dimensions of the packed form.
    fn batch<'a>(&self, packed: Term<'a>) -> Result<Vec<Term<'a>>> {
        Ok(packed.dims()?[..packed.axis(if self.count() == 1 { -1 } else { -2 })?].to_vec())
    }

    /// Matrices of this `size` with the band from `packed`, and the rest from `background`.
    fn unpack<'a>(
        &self,
        packed: Term<'a>,
        size: [Term<'a>; 2],
        background: Term<'a>,
    ) -> Result<Term<'a>> {
        let (s, batch, width) = (packed.site, self.batch(packed)?, self.width(size)?);
        packed
            .dim(packed.axis(-1)?)
            .eq(width)
            .require("the diagonals do not fit the matrix", &size)?;
        let offset = heights(size);
        let inside = offset.ge(self.low) & offset.le(self.high);
        if self.low == 0 && self.high == 0 && size[0].is(size[1]) {
            return Ok(inside.select(packed.expand(&[batch.len()]), background));
        }
        let along = s.iota(size[1]) - offset.max(0) + self.extent(offset, size)?[1];
        let positions = ((self.high - offset) * width + along).only_where(inside);
        let flat = packed.reshape(&[&batch[..], &[width * self.count()]].concat());
        Ok(inside.select(flat.gather(batch.len(), positions), background))
    }
}

fn matrix_diag(s: NodeSite) -> Result<Term> {
    let (packed, band) = (s.input(0), Band::new(s, 1)?);
    let width = packed.dim(packed.axis(-1)?);
    let &[_, _, rows, columns, padding] = &s.all_inputs()[..] else {
        return band.unpack(packed, [width; 2], s.zero(packed.dtype()));
    };
    let (given, least) = (
        [rows, columns].map(Term::scalar_index),
        [width - band.high.min(0), width + band.low.max(0)],
    );
    let square = given[0].eq(-1) & given[1].eq(-1);
    let size = [0, 1]
        .map(|i| square.select(least[0].max(least[1]), given[i].eq(-1).select(least[i], given[i])));
    band.unpack(packed, size, padding.expect_rank(0))
}

fn set_diag(s: NodeSite) -> Result<Term> {
    let [x, packed] = s.inputs();
    Ok(Band::new(s, 2)?.unpack(packed, matrices::size(x)?, x)?.expect(x.known_shape()))
}

fn diag_part<'a>(s: NodeSite<'a>) -> Result<Term<'a>> {
    let (x, band) = (s.input(0), Band::new(s, 1)?);
    let (size, axis) = (matrices::size(x)?, x.axis(-2)?);
    let flat = x.reshape(&[&x.dims()?[..axis], &[size[0] * size[1]]].concat());
    let (offset, places) = (s.int(band.high), s.iota(band.width(size)?));
    let position = |offset: Term<'a>, along: Term<'a>| {
        (along - offset.min(0)) * size[1] + along + offset.max(0)
    };
    if band.count() == 1 {
        return Ok(flat.gather(axis, position(offset, places)));
    }
    let offset = offset - s.iota(s.int(band.count())).expand(&[1]);
    let [len, start] = band.extent(offset, size)?;
    let inside = places.ge(start) & places.lt(start + len);
    Ok(inside
        .select(flat.gather(axis, position(offset, places - start).only_where(inside)), s.input(2)))
}
