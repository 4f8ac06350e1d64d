//! The Mersenne Twister behind `np.random`, for `njit`. Compiled code reads its words from a block,
//! and comes here only for the next block.
//!
//! A block is the last word of the block before, then 624 words, then the state that they are from.

use anabranch::internal::raw::{Callback, Type};
use anabranch::{Code, DType, Error, Result, Tensor};
use pyo3::prelude::*;

use crate::trace::{Item, traced, unwrap, wrap};

const WORDS: usize = 624;
const SHIFT: usize = 397;

type State = [u32; WORDS];

#[pyclass(frozen, module = "anabranch._native")]
pub struct Twister;

#[pymethods]
impl Twister {
    /// The block for a uint32 seed. Its words count as used.
    #[staticmethod]
    fn seeded(py: Python<'_>, seed: Item) -> PyResult<Item> {
        stage(py, seed, |seed| {
            let mut state = [seed.item::<u32>()?; WORDS];
            for i in 1..WORDS {
                let mixed = state[i - 1] ^ (state[i - 1] >> 30);
                state[i] = mixed.wrapping_mul(1_812_433_253).wrapping_add(i as u32);
            }
            Ok(state)
        })
    }

    /// The block for a state.
    #[staticmethod]
    fn at(py: Python<'_>, state: Item) -> PyResult<Item> {
        stage(py, state, state_in)
    }

    #[staticmethod]
    fn after(py: Python<'_>, block: Item) -> PyResult<Item> {
        stage(py, block, |block| state_in(block).map(twisted))
    }
}

fn stage(py: Python<'_>, operand: Item, state: fn(&Tensor) -> Result<State>) -> PyResult<Item> {
    let function = move |args: Vec<Tensor>| {
        let last = state_in(&args[0]).map_or(0, |before| tempered(before[WORDS - 1]));
        let state = state(&args[0])?;
        let mut block = [&[last][..], &state, &state].concat();
        block[1..=WORDS].iter_mut().for_each(|word| *word = tempered(*word));
        Ok(vec![Tensor::vector(block)])
    };
    let callback = Callback {
        name: "the Mersenne Twister".into(),
        function: Box::new(function),
        results: vec![Type::fixed(DType::U32, &[1 + 2 * WORDS])],
        acts: false,
        stands_in: None,
    };
    traced(py, || callback.call(&unwrap(vec![operand]))).map(|block| wrap(block).remove(0))
}

fn state_in(words: &Tensor) -> Result<State> {
    let state = words.data()?.last_chunk().copied();
    state.ok_or_else(|| Error::new(Code::InvalidArgument, "the generator's state is too short"))
}

fn twisted(mut state: State) -> State {
    let step = |own: u32, next: u32, far: u32| {
        let joined = (own & 0x8000_0000) | (next & 0x7fff_ffff);
        far ^ (joined >> 1) ^ ((joined & 1).wrapping_neg() & 0x9908_b0df)
    };
    // Split where the positions wrap around, so that each loop vectorises.
    for i in 0..WORDS - SHIFT {
        state[i] = step(state[i], state[i + 1], state[i + SHIFT]);
    }
    for i in WORDS - SHIFT..WORDS - 1 {
        state[i] = step(state[i], state[i + 1], state[i + SHIFT - WORDS]);
    }
    state[WORDS - 1] = step(state[WORDS - 1], state[0], state[SHIFT - 1]);
    state
}

fn tempered(mut word: u32) -> u32 {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c_5680;
    word ^= (word << 15) & 0xefc6_0000;
    word ^ (word >> 18)
}
