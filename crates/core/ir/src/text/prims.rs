//! Each primitive's name and attributes, both ways: `slice<axis=0, stride=1>`.

use std::fmt;
use std::str::FromStr;

use anabranch_tensor::{Code, Dims, Error, Result, bail, err};

use super::cursor::Cursor;
use super::print::quoted;
use crate::{Binary, Combine, Compare, ConvSpec, Indexing, Padding, Prim, Reduction, Unary};

const PLAIN: &[(&str, Prim)] = &[
    ("select", Prim::Select),
    ("shape", Prim::Shape),
    ("reshape", Prim::Reshape),
    ("broadcast", Prim::Broadcast),
    ("sum_to", Prim::SumTo),
    ("non_zero", Prim::NonZero),
    ("softmax", Prim::Softmax { log: false }),
    ("log_softmax", Prim::Softmax { log: true }),
    ("matmul", Prim::MatMul { transpose_a: false, transpose_b: false }),
    ("matmul_tn", Prim::MatMul { transpose_a: true, transpose_b: false }),
    ("matmul_nt", Prim::MatMul { transpose_a: false, transpose_b: true }),
    ("matmul_tt", Prim::MatMul { transpose_a: true, transpose_b: true }),
    ("list_from_tensor", Prim::ListFromTensor),
    ("list_len", Prim::ListLen),
    ("list_element_shape", Prim::ListElementShape),
    ("list_set", Prim::ListSet),
    ("list_push", Prim::ListPush),
    ("list_resize", Prim::ListResize),
    ("zeros_like", Prim::ZerosLike),
    ("accumulate", Prim::Accumulate),
    ("read", Prim::Read),
    ("write", Prim::Write),
    ("stop_gradient", Prim::StopGradient),
    ("watch", Prim::Watch),
    ("keep", Prim::Keep),
];

impl fmt::Display for Prim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unary(op) => f.write_str(op.name()),
            Self::Binary(op) => f.write_str(op.name()),
            Self::Compare(op) => f.write_str(op.name()),
            Self::Cast(dtype) => write!(f, "cast<{dtype}>"),
            Self::Bitcast(dtype) => write!(f, "bitcast<{dtype}>"),
            Self::Iota(dtype) => write!(f, "iota<{dtype}>"),
            Self::Transpose(permutation) => write!(f, "transpose<{permutation:?}>"),
            Self::Concat { axis } => write!(f, "concat<axis={axis}>"),
            Self::Pad { low, high } => write!(f, "pad<low={low:?}, high={high:?}>"),
            Self::Slice { axis, stride } => write!(f, "slice<axis={axis}{}>", strided(*stride)),
            Self::UpdateSlice { axis, stride, combine } => {
                write!(f, "update_slice<{}, axis={axis}{}>", combine.name(), strided(*stride))
            }
            Self::Gather(indexing) => write!(f, "gather<{indexing}>"),
            Self::Scatter(indexing, combine) => {
                write!(f, "scatter<{}, {indexing}>", combine.name())
            }
            Self::Reduce { op, axes } => write!(f, "reduce<{}, axes={axes:?}>", op.name()),
            Self::ArgReduce { op, axis, dtype } => {
                write!(f, "arg_reduce<{}, axis={axis}, {dtype}>", op.name())
            }
            Self::Cumulative { op, axis, exclusive, reverse } => {
                let flags = flag("exclusive", *exclusive) + &flag("reverse", *reverse);
                write!(f, "cumulative<{}, axis={axis}{flags}>", op.name())
            }
            Self::Conv(spec) => write!(f, "conv<{spec}>"),
            Self::ConvImageGrad(spec) => write!(f, "conv_image_grad<{spec}>"),
            Self::ConvFilterGrad(spec) => write!(f, "conv_filter_grad<{spec}>"),
            Self::ListNew(ty) => write!(f, "list_new<{ty}>"),
            Self::ListStack(dtype) => write!(f, "list_stack<{dtype}>"),
            Self::ListGet(ty) => write!(f, "list_get<{ty}>"),
            Self::ListPop(ty) => write!(f, "list_pop<{ty}>"),
            Self::Refine(ty) => write!(f, "refine<{ty}>"),
            Self::Fail { error, shown } => {
                write!(f, "fail<{}, {}, shown={shown}>", error.code(), quoted(error.message()))
            }
            Self::Host(host) => match host.spelling() {
                Some(spelling) => write!(f, "kernel<{spelling}>"),
                None => write!(f, "host<{}>", quoted(host.name())),
            },
            _ => f.write_str(PLAIN.iter().find(|(_, prim)| prim == self).ok_or(fmt::Error)?.0),
        }
    }
}

fn flag(name: &str, set: bool) -> String {
    if set { format!(", {name}") } else { String::new() }
}

fn strided(stride: isize) -> String {
    flag(&format!("stride={stride}"), stride != 1)
}

impl fmt::Display for Indexing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let batch = flag(&format!("batch_dims={}", self.batch_dims), self.batch_dims != 0);
        write!(f, "axis={}{batch}{}", self.axis, flag("lenient", self.lenient))
    }
}

impl fmt::Display for ConvSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "strides={:?}, dilations={:?}", self.strides, self.dilations)?;
        match self.padding {
            Padding::Same => f.write_str(", same"),
            Padding::Explicit(padding) => write!(f, ", padding={:?}", padding.as_flattened()),
        }
    }
}

impl FromStr for Prim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut cursor = Cursor { rest: text };
        let prim = cursor.word().and_then(|name| cursor.prim(name))?;
        if cursor.rest.is_empty() { Ok(prim) } else { bail!("'{text}' is more than a primitive") }
    }
}

impl Cursor<'_> {
    /// The primitive called `name`, whose attributes follow.
    pub fn prim(&mut self, name: &str) -> Result<Prim> {
        let plain = (PLAIN.iter().find(|(known, _)| *known == name).map(|(_, prim)| prim.clone()))
            .or_else(|| Unary::from_name(name).map(Prim::Unary))
            .or_else(|| Binary::from_name(name).map(Prim::Binary))
            .or_else(|| Compare::from_name(name).map(Prim::Compare));
        if let Some(prim) = plain {
            return Ok(prim);
        }
        self.eat("<");
        let prim = match name {
            "cast" => Prim::Cast(self.dtype()?),
            "bitcast" => Prim::Bitcast(self.dtype()?),
            "iota" => Prim::Iota(self.dtype()?),
            "transpose" => Prim::Transpose(self.list(["[", "]"], Self::number)?.into()),
            "concat" => Prim::Concat { axis: self.axis()? },
            "pad" => Prim::Pad { low: self.dims("low=")?, high: self.dims("high=")? },
            "slice" => Prim::Slice { axis: self.axis()?, stride: self.stride()? },
            "update_slice" => Prim::UpdateSlice {
                combine: self.choice(Combine::from_name)?,
                axis: self.axis()?,
                stride: self.stride()?,
            },
            "gather" => Prim::Gather(self.indexing()?),
            "scatter" => {
                let combine = self.choice(Combine::from_name)?;
                Prim::Scatter(self.indexing()?, combine)
            }
            "reduce" => {
                Prim::Reduce { op: self.choice(Reduction::from_name)?, axes: self.dims("axes=")? }
            }
            "arg_reduce" => Prim::ArgReduce {
                op: self.choice(Reduction::from_name)?,
                axis: self.axis()?,
                dtype: self.expect(",").and_then(|()| self.dtype())?,
            },
            "cumulative" => Prim::Cumulative {
                op: self.choice(Reduction::from_name)?,
                axis: self.axis()?,
                exclusive: self.has("exclusive"),
                reverse: self.has("reverse"),
            },
            "conv" => Prim::Conv(self.conv_spec()?),
            "conv_image_grad" => Prim::ConvImageGrad(self.conv_spec()?),
            "conv_filter_grad" => Prim::ConvFilterGrad(self.conv_spec()?),
            "list_new" => Prim::ListNew(self.ty()?),
            "list_stack" => Prim::ListStack(self.dtype()?),
            "list_get" => Prim::ListGet(self.ty()?),
            "list_pop" => Prim::ListPop(self.ty()?),
            "refine" => Prim::Refine(self.ty()?),
            "fail" => {
                let code = self.choice(|name| {
                    Code::ALL.iter().copied().find(|code| code.to_string() == name)
                })?;
                self.expect(",")?;
                let error = Error::new(code, self.name()?);
                Prim::Fail { error, shown: if self.has("shown=") { self.number()? } else { 0 } }
            }
            "host" => bail!("a host op has no text form to read"),
            _ => bail!("'{name}' is not an instruction"),
        };
        self.expect(">")?;
        Ok(prim)
    }

    /// Takes a flag, or the start of an attribute, if it comes next.
    fn has(&mut self, attribute: &str) -> bool {
        self.eat(",");
        self.eat(attribute)
    }

    fn attribute(&mut self, name: &str) -> Result<&mut Self> {
        self.eat(",");
        self.expect(name).map(|()| self)
    }

    fn choice<T>(&mut self, from_name: fn(&str) -> Option<T>) -> Result<T> {
        let word = self.word()?;
        from_name(word).ok_or_else(|| err!("'{word}' is not a valid choice here"))
    }

    fn axis(&mut self) -> Result<usize> {
        self.attribute("axis=")?.number()
    }

    fn stride(&mut self) -> Result<isize> {
        if self.has("stride=") { self.number() } else { Ok(1) }
    }

    fn dims(&mut self, name: &str) -> Result<Dims> {
        Ok(self.attribute(name)?.list(["[", "]"], Self::number)?.into())
    }

    fn array<const N: usize>(&mut self, name: &str) -> Result<[usize; N]> {
        self.dims(name)?[..].try_into().map_err(|_| err!("'{name}' takes {N} numbers"))
    }

    fn indexing(&mut self) -> Result<Indexing> {
        Ok(Indexing {
            axis: self.axis()?,
            batch_dims: if self.has("batch_dims=") { self.number()? } else { 0 },
            lenient: self.has("lenient"),
        })
    }

    fn conv_spec(&mut self) -> Result<ConvSpec> {
        let (strides, dilations) = (self.array("strides=")?, self.array("dilations=")?);
        let padding = if self.has("same") {
            Padding::Same
        } else {
            let [top, bottom, left, right] = self.array("padding=")?;
            Padding::Explicit([[top, bottom], [left, right]])
        };
        Ok(ConvSpec { strides, dilations, padding })
    }
}
