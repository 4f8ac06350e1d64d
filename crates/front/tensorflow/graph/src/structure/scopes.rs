//! The conditions under which tensors are live. A scope is a conjunction of tests, interned as a
//! path in a tree, so that each test's own predicate is live wherever it is tested.

use anabranch_tensor::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::Port;

const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ScopeId(u32);

/// A scope, or `None` for a tensor that is never live.
pub(super) type Liveness = Option<ScopeId>;

/// A value that picks one of several arms: a boolean (false is arm 0), or an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Selector {
    pub value: Port,
    pub arms: usize,
    pub is_index: bool,
}

/// That a selector picks this arm.
pub(super) type Test = (Selector, usize);

pub(super) struct Scope {
    /// From the root down to the scope itself.
    path: Vec<ScopeId>,
    /// The nearest scope, this one included, that is the root or a loop's test or body.
    frame: ScopeId,
    test: Option<Test>,
}

pub(super) struct Scopes {
    scopes: Vec<Scope>,
    children: FxHashMap<(ScopeId, Test), Liveness>,
}

impl ScopeId {
    pub const ROOT: Self = Self(0);
}

impl Selector {
    pub fn boolean(value: Port) -> Self {
        Self { value, arms: 2, is_index: false }
    }
}

impl Scopes {
    pub fn new() -> Self {
        let root = Scope { path: vec![ScopeId::ROOT], frame: ScopeId::ROOT, test: None };
        Self { scopes: vec![root], children: FxHashMap::default() }
    }

    /// A scope for a loop's test or body.
    pub fn add_frame(&mut self, parent: ScopeId) -> Result<ScopeId> {
        self.add(parent, None)
    }

    /// `scope` and `test`.
    pub fn and_test(&mut self, scope: ScopeId, test: Test) -> Result<Liveness> {
        if let Some(&known) = self.children.get(&(scope, test)) {
            return Ok(known);
        }
        let child = match self.decided(scope, test.0) {
            Some(arm) => (arm == test.1).then_some(scope),
            None => Some(self.add(scope, Some(test))?),
        };
        self.children.insert((scope, test), child);
        Ok(child)
    }

    /// The conjunction of two scopes of one frame.
    pub fn and(&mut self, a: Liveness, b: Liveness) -> Result<Liveness> {
        let (Some(a), Some(b)) = (a, b) else { return Ok(None) };
        let common = self.common(a, b);
        if common == a {
            return Ok(Some(b));
        }
        let mut both = a;
        for test in self.tests_below(common, b) {
            let Some(deeper) = self.and_test(both, test)? else { return Ok(None) };
            both = deeper;
        }
        Ok(Some(both))
    }

    /// Whether `goal` holds wherever `scope` does.
    pub fn implies(&self, scope: ScopeId, goal: ScopeId) -> bool {
        self.open_tests(scope, goal).is_some_and(|tests| tests.is_empty())
    }

    /// The tests of `goal` that `scope` leaves open, or `None` if it fails one.
    pub fn open_tests(&self, scope: ScopeId, goal: ScopeId) -> Option<Vec<Test>> {
        let mut open = vec![];
        for test in self.tests_below(self.common(scope, goal), goal) {
            match self.decided(scope, test.0) {
                None => open.push(test),
                Some(arm) if arm != test.1 => return None,
                Some(_) => {}
            }
        }
        Some(open)
    }

    /// The arm that `selector` must have picked for `scope` to hold.
    pub fn decided(&self, scope: ScopeId, selector: Selector) -> Option<usize> {
        let mut tests = self.ancestors(scope).filter_map(|id| self.get(id).test);
        tests.find(|test| test.0 == selector).map(|test| test.1)
    }

    /// The deepest scope on the paths to both.
    pub fn common(&self, a: ScopeId, b: ScopeId) -> ScopeId {
        let (a, b) = (&self.get(a).path, &self.get(b).path);
        a[a.partition_point(|&id| b.get(self.depth(id)) == Some(&id)) - 1]
    }

    /// The tests on the path from `ancestor` down to `scope`.
    pub fn tests_below(&self, ancestor: ScopeId, scope: ScopeId) -> Vec<Test> {
        let below = &self.get(scope).path[self.depth(ancestor) + 1..];
        below.iter().filter_map(|&id| self.test(id)).collect()
    }

    /// The child of `ancestor` on the path down to `scope`, with its test.
    pub fn step_toward(&self, ancestor: ScopeId, scope: ScopeId) -> Option<(ScopeId, Test)> {
        let child = *self.get(scope).path.get(self.depth(ancestor) + 1)?;
        Some((child, self.get(child).test?))
    }

    pub fn test(&self, scope: ScopeId) -> Option<Test> {
        self.get(scope).test
    }

    pub fn depth(&self, scope: ScopeId) -> usize {
        self.get(scope).path.len() - 1
    }

    pub fn frame(&self, scope: ScopeId) -> ScopeId {
        self.get(scope).frame
    }

    /// The scope itself, and so on up to the root.
    pub fn ancestors(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        self.get(scope).path.iter().rev().copied()
    }

    fn get(&self, scope: ScopeId) -> &Scope {
        &self.scopes[scope.0 as usize]
    }

    fn add(&mut self, parent: ScopeId, test: Option<Test>) -> Result<ScopeId> {
        let (id, depth) = (ScopeId(self.scopes.len() as u32), self.depth(parent) + 1);
        ensure!(
            depth <= MAX_DEPTH,
            ResourceExhausted,
            "branches and loops are nested over {MAX_DEPTH} deep"
        );
        let frame = if test.is_some() { self.frame(parent) } else { id };
        self.scopes.push(Scope { path: [&self.get(parent).path[..], &[id]].concat(), frame, test });
        Ok(id)
    }
}
