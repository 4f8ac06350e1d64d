//! XLA's own ops. Each is the StableHLO operation of the same meaning, and `XlaCallModule` holds a
//! whole module of those.

mod regions;

use anabranch_files::wire;
use anabranch_graph::Attrs;
use anabranch_library::blocks;
use anabranch_library::einsum::{Sizes, einsum};
use anabranch_library::matrices::{self, Routine};
use anabranch_stablehlo::{Attr, Block, Element, Module, Operation, Type};
use anabranch_tensor::{DType, Result, Shape, ensure};
pub(crate) use regions::{REGION_ATTRS, translate};

use crate::formula::{NodeSite, Term, several, single};
use crate::import::callees::Structure;
use crate::registry::{Op, structural};

pub(super) const OPS: &[Op] = &[
    several("XlaCallModule", call_module),
    structural("XlaIf", Structure::If),
    structural("XlaWhile", Structure::While),
    structural("XlaReduce", Structure::Xla),
    structural("XlaVariadicReduce", Structure::Xla),
    structural("XlaVariadicReduceV2", Structure::Xla),
    structural("XlaReduceWindow", Structure::Xla),
    structural("XlaSelectAndScatter", Structure::Xla),
    structural("XlaScatter", Structure::Xla),
    structural("XlaVariadicSort", Structure::Xla),
    single("XlaDynamicSlice", |s| {
        let [x, starts, sizes] = s.inputs();
        blocks::read(x, &starts.entries()?, &sizes.entries()?)
    }),
    single("XlaDynamicUpdateSlice", |s| {
        let [x, block, starts] = s.inputs();
        blocks::write(x, &starts.entries()?, block)
    }),
    several("XlaPad", |s| Draft::new(s, "dynamic_pad")?.apply(&s.all_inputs())),
    several("XlaGather", gather),
    several("XlaDot", dot),
    several("XlaDotV2", dot),
    several("XlaConv", convolution),
    several("XlaConvV2", convolution),
    single("XlaEinsum", |s| einsum(s.attr("equation")?, &s.all_inputs(), Sizes::Equal)),
    several("XlaSort", sort),
    several("XlaKeyValueSort", sort),
    several("XlaReducePrecision", reduce_precision),
    several("XlaBroadcastHelper", broadcast_helper),
    several("XlaSelfAdjointEig", eigen),
    several("XlaSvd", svd),
    single("XlaSetDynamicDimensionSize", |s| {
        let [x, axis, size] = s.inputs();
        Ok(x.slice(x.axis(axis.known_int()?)?, 0, size.scalar_index()))
    }),
    single("XlaReplicaId", |s| Ok(s.zero(DType::I32))),
    // These only advise the compiler.
    several("XlaOptimizationBarrier", |s| Ok(s.all_inputs())),
    single("XlaSharding", |s| Ok(s.input(0))),
    single("XlaSetBound", |s| Ok(s.input(0))),
    single("XlaClusterOutput", |s| Ok(s.input(0))),
];

/// What the module of an `XlaCallModule` needs that cannot run, each as a message names it.
pub fn unsupported_within(op: &str, attrs: &Attrs) -> Vec<String> {
    let Some(anabranch_graph::Attr::String(stored)) =
        attrs.get("module").filter(|_| op == "XlaCallModule")
    else {
        return vec![];
    };
    // A module that cannot be read says why when it is translated.
    let missing = Module::read(stored).map(|module| module.unsupported());
    missing.into_iter().flatten().map(|what| format!("StableHLO's {what}")).collect()
}

/// A module for several platforms first takes the index of the one that runs it.
fn call_module(s: NodeSite) -> Result<Vec<Term>> {
    let (module, mut args) = (Module::read(s.attr("module")?)?, s.all_inputs());
    let is_recent = s.attr::<Vec<&str>>("dim_args_spec")?.is_empty();
    ensure!(is_recent, Unimplemented, "a module that takes its dimensions is not supported");
    let (platforms, shapes): (Vec<&str>, Vec<Shape>) = (s.attr("platforms")?, s.attr("Sout")?);
    if platforms.len() > 1 {
        let cpu = platforms.iter().position(|platform| platform.eq_ignore_ascii_case("cpu"));
        args.insert(0, s.size(cpu.unwrap_or(0)));
    }
    let (results, dtypes) = (module.call_main(*s, &args)?, s.attr::<Vec<DType>>("Tout")?);
    let given = Vec::from_iter(results.iter().map(|result| result.dtype()));
    ensure!(given == dtypes, "the module gives {given:?}, where {dtypes:?} is needed");
    let shapes = shapes.into_iter().chain(std::iter::repeat(Shape::UNKNOWN));
    Ok(results.into_iter().zip(shapes).map(|(result, shape)| result.expect(shape)).collect())
}

fn of_dtype(dtype: DType, shape: Shape) -> Type {
    Type { element: Element::Plain(dtype), shape }
}

/// The operation that a node stands for, while its attributes are gathered.
struct Draft<'a> {
    s: NodeSite<'a>,
    op: Operation,
}

impl<'a> Draft<'a> {
    fn new(s: NodeSite<'a>, name: &str) -> Result<Self> {
        let dtypes = s.with(|cx| cx.output_types())?.into_iter().filter_map(|ty| ty.dtype());
        let results = dtypes.map(|dtype| (0, of_dtype(dtype, Shape::UNKNOWN))).collect();
        Ok(Self { s, op: Operation { name: name.into(), results, ..Operation::default() } })
    }

    fn with(mut self, name: &str, attr: Attr) -> Self {
        self.op.attrs.push((name.into(), attr));
        self
    }

    fn with_regions(mut self, regions: Vec<Block>) -> Self {
        self.op.regions = regions;
        self
    }

    /// Makes attributes of the inputs from `first` on, which must be constants.
    fn with_inputs(self, first: usize, names: &[&str]) -> Result<Self> {
        names.iter().zip(first..).try_fold(self, |draft, (name, at)| {
            let ints = draft.s.input(at).known_ints()?;
            Ok(draft.with(name, Attr::ints(ints)))
        })
    }

    /// Makes attributes of the fields of the message `dimension_numbers`, which count from 1.
    fn with_dimension_numbers(self, names: &[&str]) -> Result<Self> {
        let message = self.s.attr("dimension_numbers")?;
        names.iter().zip(1..).try_fold(self, |draft, (name, number)| {
            let mut ints = vec![];
            for field in wire::fields(message) {
                let field = field?;
                (field.number == number).then(|| field.append_ints(&mut ints)).transpose()?;
            }
            let is_one = name.ends_with("_dim") || name.ends_with("_dimension");
            let attr = if is_one { Attr::Int(ints.pop().unwrap_or(0)) } else { Attr::ints(ints) };
            Ok(draft.with(name, attr))
        })
    }

    fn apply(self, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
        self.op.apply(*self.s, args)
    }
}

fn gather(s: NodeSite) -> Result<Vec<Term>> {
    let draft = Draft::new(s, "dynamic_gather")?.with_dimension_numbers(&[
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "index_vector_dim",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ]);
    draft?.apply(&s.all_inputs())
}

fn dot(s: NodeSite) -> Result<Vec<Term>> {
    let draft = Draft::new(s, "dot_general")?.with_dimension_numbers(&[
        "lhs_contracting_dimensions",
        "rhs_contracting_dimensions",
        "lhs_batching_dimensions",
        "rhs_batching_dimensions",
    ]);
    draft?.apply(&s.all_inputs())
}

fn convolution(s: NodeSite) -> Result<Vec<Term>> {
    const UNUSED: &str = "";
    let draft = Draft::new(s, "convolution")?.with_dimension_numbers(&[
        UNUSED,
        UNUSED,
        "kernel_input_feature_dimension",
        "kernel_output_feature_dimension",
        UNUSED,
        "kernel_spatial_dimensions",
        "input_batch_dimension",
        "input_feature_dimension",
        "output_batch_dimension",
        "output_feature_dimension",
        "input_spatial_dimensions",
        "output_spatial_dimensions",
    ]);
    draft?
        .with_inputs(2, &["window_strides", "padding", "lhs_dilation", "rhs_dilation"])?
        .with("batch_group_count", Attr::Int(s.attr_or("batch_group_count", 1)?))
        .apply(&s.inputs::<2>())
}

fn sort(s: NodeSite) -> Result<Vec<Term>> {
    let args = s.all_inputs();
    let ascending = regions::ascending(&Vec::from_iter(args.iter().map(|arg| arg.dtype())));
    Draft::new(s, "sort")?
        .with("dimension", Attr::Int(-1))
        .with_regions(vec![ascending])
        .apply(&args)
}

fn reduce_precision(s: NodeSite) -> Result<Vec<Term>> {
    let [exponent, mantissa] = ["exponent_bits", "mantissa_bits"];
    Draft::new(s, "reduce_precision")?
        .with(exponent, Attr::Int(s.attr(exponent)?))
        .with(mantissa, Attr::Int(s.attr(mantissa)?))
        .apply(&s.all_inputs())
}

/// Gives the operand of lower rank axes of size 1, so that its own are at the given places.
fn broadcast_helper(s: NodeSite) -> Result<Vec<Term>> {
    let [x, y, places] = s.inputs();
    let (places, rank) = (places.known_ints()?, x.rank()?.max(y.rank()?));
    let added = Vec::from_iter((0..rank).filter(|&axis| !places.contains(&(axis as i64))));
    let is_kept = |it: Term| places.is_empty() || it.ty().rank() == Some(rank);
    Ok([x, y].map(|it| if is_kept(it) { it } else { it.expand(&added) }).into())
}

fn eigen(s: NodeSite) -> Result<Vec<Term>> {
    let a = if s.attr("lower")? { s.input(0) } else { s.input(0).adjoint() };
    let results = matrices::apply(Routine::Eigen { vectors: true }, &[a])?;
    Ok(vec![results[0].cast(a.dtype()), results[1]])
}

fn svd(s: NodeSite) -> Result<Vec<Term>> {
    let results = matrices::apply(Routine::Svd { vectors: true, full: true }, &[s.input(0)])?;
    Ok(vec![results[0].cast(results[1].dtype()), results[1], results[2].adjoint()])
}
