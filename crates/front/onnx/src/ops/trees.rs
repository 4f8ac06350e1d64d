//! Ensembles of decision trees. Every example walks down every tree at once, one level in each trip.

use anabranch_ir::{Indexing, Reduction};
use anabranch_library::elements::doubles;
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Tensor, ensure, err, memory};
use rustc_hash::{FxHashMap, FxHashSet};

use super::learned::{TRANSFORMS, examples, table, transformed};
use super::reduction::position;
use super::{NodeSite, Op, several, single};

pub const OPS: &[Op] = &[
    single("ai.onnx.ml.TreeEnsemble", |s| {
        let code = |name, default, words: &[&'static str]| {
            words.get(s.attr_or(name, default)?).copied().ok_or_else(|| err!("{name} is unknown"))
        };
        let aggregate = code("aggregate_function", 1usize, &["AVERAGE", "SUM", "MIN", "MAX"])?;
        let scores = Forest::of_positions(s)?.scores(s, aggregate)?;
        Ok(transformed(scores, code("post_transform", 0, TRANSFORMS)?)?.cast(s.input(0).dtype()))
    }),
    single("ai.onnx.ml.TreeEnsembleRegressor", |s| {
        let aggregate = s.word("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
        let scores = Forest::of_ids(s, "target", s.attr("n_targets")?)?.scores(s, aggregate)?;
        Ok(transformed(based(s, scores)?, s.word("post_transform", TRANSFORMS)?)?.cast(DType::F32))
    }),
    several("ai.onnx.ml.TreeEnsembleClassifier", classify),
];

/// The tests of a branch, in the order of their codes.
const MODES: [&str; 7] = [
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
];
const EQUAL: usize = 4;
const MEMBER: usize = 6;

#[derive(Clone, Default)]
struct Branch {
    mode: usize,
    feature: i64,
    split: f64,
    nan_is_true: bool,
    /// Where false and true lead. A leaf leads to itself.
    next: [usize; 2],
}

struct Forest {
    branches: Vec<Branch>,
    roots: Vec<usize>,
    targets: usize,
    /// A leaf, a target and a weight.
    votes: Vec<(usize, usize, f64)>,
}

/// An attr with an entry for each of `len` nodes or votes.
fn column(s: NodeSite, name: &str, len: usize) -> Result<Vec<f64>> {
    let given = s.table(&[name, &format!("{name}_as_tensor")])?.filter(|it| !it.is_empty());
    let is_optional = len == 0 || name.contains("missing");
    let all = given.map_or(Ok(vec![0.0; if is_optional { len } else { 0 }]), |it| doubles(&it))?;
    ensure!(all.len() == len, "'{name}' needs {len} entries, but has {}", all.len());
    Ok(all)
}

fn columns<const N: usize>(s: NodeSite, prefix: &str, names: [&str; N]) -> Result<Vec<[f64; N]>> {
    let len = s.attr::<Tensor>(&format!("{prefix}_{}", names[0]))?.len();
    let all = names.iter().map(|name| column(s, &format!("{prefix}_{name}"), len));
    let all = all.collect::<Result<Vec<_>>>()?;
    Ok((0..len).map(|at| std::array::from_fn(|which| all[which][at])).collect())
}

impl Forest {
    /// The older form, in which nodes and leaves go by their tree and their number in it.
    fn of_ids(s: NodeSite, votes: &str, targets: usize) -> Result<Self> {
        let names = [
            "treeids",
            "nodeids",
            "featureids",
            "values",
            "falsenodeids",
            "truenodeids",
            "missing_value_tracks_true",
        ];
        let (nodes, modes) = (columns(s, "nodes", names)?, s.attr::<Vec<&str>>("nodes_modes")?);
        ensure!(modes.len() == nodes.len(), "'nodes_modes' needs {} entries", nodes.len());
        let places: FxHashMap<_, _> =
            nodes.iter().map(|it| [it[0] as i64, it[1] as i64]).zip(0..).collect();
        let find = |tree: f64, node: f64| {
            places
                .get(&[tree as i64, node as i64])
                .copied()
                .ok_or_else(|| err!("tree {tree} has no node {node}"))
        };
        let (mut forest, mut trees) = (
            Self { branches: vec![], roots: vec![], targets, votes: vec![] },
            FxHashSet::default(),
        );
        for (at, ([tree, _, feature, split, no, yes, nan], mode)) in
            nodes.into_iter().zip(modes).enumerate()
        {
            forest.roots.extend(trees.insert(tree as i64).then_some(at));
            forest.branches.push(match MODES[..MEMBER].iter().position(|it| *it == mode) {
                None if mode == "LEAF" => Branch { next: [at; 2], ..Branch::default() },
                known => Branch {
                    mode: known
                        .ok_or_else(|| err!(Unimplemented, "the mode {mode} is not supported"))?,
                    feature: feature as i64,
                    split,
                    nan_is_true: nan != 0.0,
                    next: [find(tree, no)?, find(tree, yes)?],
                },
            });
        }
        for [tree, node, target, weight] in
            columns(s, votes, ["treeids", "nodeids", "ids", "weights"])?
        {
            forest.votes.push((find(tree, node)?, target as usize, weight));
        }
        Ok(forest)
    }

    /// The newer form. A test of membership becomes a chain of tests of equality.
    fn of_positions(s: NodeSite) -> Result<Self> {
        let names = [
            "featureids",
            "modes",
            "splits",
            "falsenodeids",
            "falseleafs",
            "truenodeids",
            "trueleafs",
            "missing_value_tracks_true",
        ];
        let (nodes, leaves) =
            (columns(s, "nodes", names)?, columns(s, "leaf", ["targetids", "weights"])?);
        let members = s.table(&["membership_values"])?.map_or(Ok(vec![]), |it| doubles(&it))?;
        let (mut sets, first_leaf) = (members.split(|member| member.is_nan()), nodes.len());
        let leaf = |at| Branch { next: [at; 2], ..Branch::default() };
        let mut branches = Vec::from_iter((0..first_leaf + leaves.len()).map(leaf));
        for (at, [feature, mode, split, no, no_ends, yes, yes_ends, nan]) in
            nodes.into_iter().enumerate()
        {
            let place = |id: f64, ends: f64| {
                (id as usize).saturating_add(if ends == 0.0 { 0 } else { first_leaf })
            };
            let (mode, next) = (mode as usize, [place(no, no_ends), place(yes, yes_ends)]);
            ensure!(mode <= MEMBER, "the mode {mode} is unknown");
            let mut branch =
                Branch { mode, feature: feature as i64, split, nan_is_true: nan != 0.0, next };
            if mode == MEMBER {
                (branch.mode, branch.split) = (EQUAL, f64::NAN);
                for &split in sets.next().unwrap_or_default() {
                    branches.push(Branch { split, ..branch.clone() });
                    branch.next[0] = branches.len() - 1;
                }
            }
            branches[at] = branch;
        }
        let vote =
            |(at, [target, weight]): (usize, [f64; 2])| (first_leaf + at, target as usize, weight);
        let votes = leaves.into_iter().enumerate().map(vote).collect();
        Ok(Self { branches, roots: s.attr("tree_roots")?, targets: s.attr("n_targets")?, votes })
    }

    /// The most branches on a way down.
    fn depth(&self) -> Result<usize> {
        let (mut level, mut depth) = (self.roots.clone(), 0);
        loop {
            ensure!(level.iter().all(|&at| at < self.branches.len()), "a node is out of range");
            let inner = level.iter().filter(|&&at| self.branches[at].next != [at; 2]);
            level = inner.flat_map(|&at| self.branches[at].next).collect();
            level.sort_unstable();
            level.dedup();
            if level.is_empty() {
                return Ok(depth);
            }
            depth += 1;
            ensure!(depth <= self.branches.len(), "a tree has a cycle");
        }
    }

    /// The leaf of each tree for each example.
    fn leaves<'a>(&self, s: NodeSite<'a>, x: Term<'a>) -> Result<Term<'a>> {
        let ints = |f: &dyn Fn(&Branch) -> i64| {
            s.constant(Tensor::vector(self.branches.iter().map(f).collect())).cast(DType::I32)
        };
        let splits = s.constant(Tensor::vector(self.branches.iter().map(|it| it.split).collect()));
        let roots = s.constant(Tensor::vector(self.roots.iter().map(|&it| it as i32).collect()));
        let [features, modes, nans] =
            [ints(&|it| it.feature), ints(&|it| it.mode as i64), ints(&|it| it.nan_is_true.into())];
        let (splits, next) =
            (splits.cast(x.dtype()), [0, 1].map(|side| ints(&|it| it.next[side] as i64)));
        let inner = || {
            self.branches
                .iter()
                .enumerate()
                .filter(|(at, it)| it.next != [*at; 2])
                .map(|(_, it)| it)
        };
        let used = Vec::from_iter((0..MEMBER).filter(|&mode| inner().any(|it| it.mode == mode)));
        let start = roots.broadcast(&[x.dim(0), roots.dim(0)]);
        let leaves = s.repeat(s.size(self.depth()?), &[start], &|_, at| {
            let own = |all: Term<'a>| all.gather(0, at[0]);
            let value =
                x.gather_by(Indexing { axis: 1, batch_dims: 1, lenient: false }, own(features));
            let tests = [Term::le, Term::lt, Term::ge, Term::gt, Term::eq, Term::ne];
            let test = |mode: usize| tests[mode](value, own(splits));
            let first = test(used.first().copied().unwrap_or(0));
            let others = used.iter().skip(1);
            let mut holds = others
                .fold(first, |rest, &mode| own(modes).eq(mode as i64).select(test(mode), rest));
            if inner().any(|it| it.nan_is_true) {
                holds = holds | (value.ne(value) & own(nans).ne(0));
            }
            vec![holds.select(own(next[1]), own(next[0]))]
        })?;
        Ok(leaves[0])
    }

    fn scores<'a>(&self, s: NodeSite<'a>, aggregate: &str) -> Result<Term<'a>> {
        let x = examples(s);
        let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
        let (op, none, combine): (_, _, fn(f64, f64) -> f64) = match aggregate {
            "MIN" => (Reduction::Min, f64::INFINITY, f64::min),
            "MAX" => (Reduction::Max, f64::NEG_INFINITY, f64::max),
            _ => (Reduction::Sum, 0.0, |a, b| a + b),
        };
        let mut weights = memory::filled(none, self.branches.len() * self.targets)?;
        for &(leaf, target, weight) in &self.votes {
            ensure!(target < self.targets, "there is no target {target}");
            let total = &mut weights[leaf * self.targets + target];
            *total = combine(*total, weight);
        }
        let weights = s.constant(Tensor::new(&[self.branches.len(), self.targets], weights)?);
        let scores = weights.cast(x.dtype()).gather(0, self.leaves(s, x)?).reduce(op, &[1]);
        Ok(match aggregate {
            "AVERAGE" => scores / self.roots.len() as i64,
            _ => scores.only_where(scores.ne(none)),
        })
    }
}

fn based<'a>(s: NodeSite<'a>, scores: Term<'a>) -> Result<Term<'a>> {
    let base = s.table(&["base_values", "base_values_as_tensor"])?.filter(|it| !it.is_empty());
    Ok(base.map_or(scores, |base| scores + s.constant(base).cast(scores.dtype())))
}

fn classify(s: NodeSite) -> Result<Vec<Term>> {
    let labels = table(s, &["classlabels_int64s", "classlabels_strings"])?;
    let forest = Forest::of_ids(s, "class", labels.known_dim(0)?)?;
    let (scores, transform) = (forest.scores(s, "SUM")?, s.word("post_transform", TRANSFORMS)?);
    let voted: FxHashSet<_> = forest.votes.iter().map(|vote| vote.1).collect();
    let (chosen, scores) = match Vec::from_iter(voted)[..] {
        // Of two classes, exporters score only the second: by its probability, or by a margin.
        [only] if forest.targets == 2 => {
            let score = based(s, scores.slice(1, only as i64, s.int(1)))?;
            let is_plain = score.known_dim(1)? == 1 && matches!(transform, "NONE" | "LOGISTIC");
            ensure!(
                is_plain,
                Unimplemented,
                "this form of one score for two classes is not supported"
            );
            let is_share = forest.votes.iter().all(|vote| vote.2 >= 0.0);
            let other = if is_share && transform == "NONE" { 1 - score } else { -score };
            let is_second = score.flatten().gt(if is_share { 0.5 } else { 0.0 });
            (is_second.index(), s.concat(&[other, score], 1))
        }
        _ => based(s, scores).map(|scores| (position(scores, Reduction::Max, 1), scores))?,
    };
    Ok(vec![labels.gather(0, chosen), transformed(scores, transform)?.cast(DType::F32)])
}
