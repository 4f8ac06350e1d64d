//! Runs that change variables take turns, so that no update is lost. One that is told to stop gives
//! up waiting.

use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};

use anabranch_ir::{Datum, Effects, Env, Op, Prim, Program};
use anabranch_tensor::Result;

use super::lock;
use super::options::POLL;

/// What a program does that other runs may notice.
#[derive(Clone, Copy)]
pub(crate) struct Conduct {
    pub writes: bool,
    /// Whether it may write what it has read, and never waits for another run.
    updates: bool,
}

impl Conduct {
    pub fn of(program: &Program) -> Self {
        let writes = program.main().body.effects.intersects(Effects::WRITES);
        let has = |wanted: Prim| {
            program.walk().any(|inst| matches!(&inst.op, Op::Prim(prim, _) if *prim == wanted))
        };
        let waits = || program.walk().any(|inst| inst.effects.intersects(Effects::WAITS));
        Self { writes, updates: writes && has(Prim::Write) && has(Prim::Read) && !waits() }
    }
}

/// Which runs wait for each other.
#[derive(Clone)]
pub(crate) enum Updates {
    /// All that update anything in one session, whose programs may find variables as they run.
    BySession(Arc<Turns>),
    /// All in the process that write, if they have a variable in common among their arguments.
    ByVariable,
}

impl Updates {
    pub fn of_one_session() -> Self {
        Self::BySession(Arc::default())
    }

    /// Calls `run` when it is the turn of a program with these arguments.
    pub fn in_turn<T>(
        &self,
        conduct: Conduct,
        args: &[Datum],
        env: &Env,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        static VARIABLES: LazyLock<Turns> = LazyLock::new(Turns::default);
        let address = |arg: &Datum| match arg {
            Datum::Variable(variable) => Some(Arc::as_ptr(variable).addr()),
            _ => None,
        };
        let addresses: Vec<_>;
        let _turn = match self {
            Self::BySession(turns) if conduct.updates => Some(turns.take(&[0], env)?),
            Self::ByVariable if conduct.writes => {
                addresses = args.iter().filter_map(address).collect();
                Some(VARIABLES.take(&addresses, env)?)
            }
            _ => None,
        };
        run()
    }
}

/// Runs take turns at things, which numbers stand for.
#[derive(Default)]
pub(crate) struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    taken: Vec<usize>,
    waiting: usize,
}

/// Ends when it is dropped.
struct Turn<'a> {
    turns: &'a Turns,
    things: &'a [usize],
}

impl Turns {
    /// Takes all of `things` at once, so that no two runs wait for each other.
    fn take<'a>(&'a self, things: &'a [usize], env: &Env) -> Result<Turn<'a>> {
        let mut state = lock(&self.state);
        while state.taken.iter().any(|taken| things.contains(taken)) {
            env.check_stop()?;
            state.waiting += 1;
            state = self.ended.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
            state.waiting -= 1;
        }
        state.taken.extend(things);
        Ok(Turn { turns: self, things })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.turns.state);
        if state.taken.len() == self.things.len() {
            state.taken.clear();
        } else {
            state.taken.retain(|taken| !self.things.contains(taken));
        }
        // Notifying is a system call even when nobody waits.
        if state.waiting > 0 {
            self.turns.ended.notify_all();
        }
    }
}
